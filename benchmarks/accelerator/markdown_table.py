"""Prints a benchmark's figures as the docs show them."""


def print_table(title: str, headers: list[str], rows: list[list[str]]) -> None:
    print(f"{title}\n")
    for cells in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(cells), "|")
    print()
