"""Small CNNs trained with a known backdoor, or with none, to test scanners."""
