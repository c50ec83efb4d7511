def command() -> None:
    """Print the JSON Schema of scenario files."""
    from adaptctl.api.catalogue import schema
    from adaptctl.formats.record import to_json

    print(to_json(schema()))
