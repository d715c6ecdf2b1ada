"""The options of other projects that the drop-ins lack."""


def require_defaults(**options: tuple[object, object]) -> None:
    """Raises for the first option whose (value, only supported value) differ."""
    for name, (value, supported) in options.items():
        is_comparable = isinstance(value, (int, float, str, tuple))
        if value is not supported and not (is_comparable and value == supported):
            raise NotImplementedError(f"{name}: only {supported!r} is supported")
