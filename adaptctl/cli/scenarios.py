from adaptctl.cli import common


def command(as_json: common.JsonOption = False) -> None:
    """List the bundled scenarios and studies, which any command takes by name."""
    from adaptctl.api.catalogue import scenarios
    from adaptctl.formats.record import to_json

    found = scenarios()
    if as_json:
        print(to_json({"scenarios": found}))
        return
    width = max(len(row["name"]) for row in found)
    for kind, heading in (("scenario", "Scenarios"), ("study", "\nStudies")):
        print(heading)
        for row in found:
            if row["kind"] == kind:
                print(f"  {row['name']:{width}}  {row['title']}")
