"""Fuzzes each route with valid and invalid requests generated from the OpenAPI document."""

import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.web.harness import API_HEADERS

CHECKS = (
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
)
MAX_EXAMPLES = 10


def test_responses_conform_to_the_openapi_document(server, subtests):
    (key, *_) = server.enqueue("a", "b", "c")
    server.book.deliver(key)
    existing = {"notice": "report", "id": "a", "key": key, "tz": "UTC", "to": "zoe@example.org", "when": "every 1h"}
    schema = schemathesis.openapi.from_dict(server.request_json("GET", "/openapi.json"))
    for operation in (result.ok() for result in schema.get_all_operations()):
        with subtests.test(operation.label):
            fuzz_operation(operation, server.url, existing)


def fuzz_operation(operation, url, existing):
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode])

    @settings(max_examples=MAX_EXAMPLES, phases=[Phase.generate])
    @given(cases, st.sets(st.sampled_from(sorted(existing))))
    def validate_case(case, fuzzed_names):
        # Existing names pass the lookups, so that the generated values reach the handler's logic.
        for part in (case.path_parameters, case.query, case.body):
            if isinstance(part, dict):
                part.update({name: existing[name] for name in part.keys() & existing.keys() - fuzzed_names})
        case.call_and_validate(base_url=url, headers=API_HEADERS, checks=CHECKS)

    validate_case()
