from mounted.conftest import can_mount, folder, pytest_generate_tests  # noqa: F401
