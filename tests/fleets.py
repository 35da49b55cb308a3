"""Several sandboxes as one company's stacks, each behind an AWS profile of its own."""

from nodemedic_sandbox.account import ADMIN_KEY, REGION, SECRET_KEY


def profile_of(name, sandbox):
    return (
        f"[profile {name}]\nregion = {REGION}\nendpoint_url = {sandbox.env()['AWS_ENDPOINT_URL']}\n"
        f"aws_access_key_id = {ADMIN_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )


def fleet_environment(folder, sandboxes, more_profiles=""):
    """`sandboxes` are by name, which is both a profile's and an entry's in the fleet file."""
    profiles = "".join(profile_of(name, one) for name, one in sandboxes.items())
    (folder / "config").write_text(profiles + more_profiles)
    entries = (f"  - {{name: {name}, stack: nodemedic, profile: {name}}}\n" for name in sandboxes)
    (folder / "fleet.yaml").write_text("stacks:\n" + "".join(entries))
    return {
        "AWS_CONFIG_FILE": str(folder / "config"),
        "NODEMEDIC_FLEET": str(folder / "fleet.yaml"),
        # These would win over the profiles' own.
        "AWS_ENDPOINT_URL": "",
        "AWS_REGION": "",
    }
