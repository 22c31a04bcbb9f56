import pytest

from duebook import sources
from duebook.models import File


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="people.csv", carries="email", when=None, required=False, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = File(str(tmp_path / name), **options)
        return list(sources.read_rows(source, "report", carries=carries, when=when, required=required))

    return read_file
