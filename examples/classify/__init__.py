"""Training an adder network on grey pictures. Run `python -m examples.classify --help`."""
