import re
from functools import partial
from io import BytesIO

import pytest
import yaml

from medswarm.config.data import DataParams
from medswarm.data.discovery.samples import discover_samples
from medswarm.data.io.file_source import FileSource


class DiscoveryResult:
    """The result of `discover_samples` for empty files `names` and for `tables`, contents by name."""

    def __init__(self, names, tables=None, **params):
        self.arguments, self.params = (names, tables), params
        contents = dict.fromkeys(names, b"") | (tables or {})
        encoded = {name: data.encode() if isinstance(data, str) else data for name, data in contents.items()}
        files = FileSource({name: partial(BytesIO, data) for name, data in encoded.items()})
        self.samples, self.findings = discover_samples(files, DataParams(**params))
        self.errors = [finding for finding in self.findings if finding.severity == "error"]
        self.warnings = {finding.kind: finding for finding in self.findings if finding.severity == "warning"}

    def __getitem__(self, field):
        """Return `field` of every sample, in the order of the input files."""
        assert not self.errors
        order = {name: n for n, name in enumerate([*self.arguments[0], *(self.arguments[1] or {})])}
        return [getattr(sample, field) for sample in sorted(self.samples, key=lambda s: order[s.image])]

    def get_listed_files(self, kind):
        return [name for finding in self.findings if finding.kind == kind for name in finding.files]

    def apply_suggestions(self):
        """Return one result for each params line that the only error suggests."""
        (error,) = self.errors
        lines = re.findall(r"`(\w+: [^`]+)`", error.message)
        return [DiscoveryResult(*self.arguments, **self.params, **yaml.safe_load(line)) for line in lines]


@pytest.fixture
def run_discovery():
    return DiscoveryResult
