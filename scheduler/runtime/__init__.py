"""The online scheduler: draws each pass's noise and runs it. A board loads this, and never the compiler."""
