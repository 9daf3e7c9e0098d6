import pytest

from lightning_graphtrust.cli import main


@pytest.fixture
def graphtrust(capsys):
    """Runs a command line, checks its exit status, and returns what it printed."""

    def run(line, status=0):
        capsys.readouterr()
        code = main(line.split())
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run
