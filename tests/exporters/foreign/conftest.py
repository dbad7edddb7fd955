import pytest
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

from tests.exporters.foreign.other import Library
from turntrace_exporters import TurnExporter


@pytest.fixture(params=[SimpleSpanProcessor, BatchSpanProcessor], ids=["simple", "batch"])
def bare_library(request, tmp_path):
    made = Library(tmp_path / "traces", request.param)
    yield made
    made.provider.shutdown()


@pytest.fixture
def library(bare_library):
    bare_library.add(TurnExporter(bare_library.folder))
    return bare_library
