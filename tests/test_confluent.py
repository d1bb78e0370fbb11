"""The ways in which producers count Confluent's message indexes."""

import protolane
import pytest
from harness import M, convert, proto, records, run, stats

SCHEMA = "message Outer { map<string, int32> m = 1; message A { int32 a = 1; } message B { int32 b = 1; } }"
CONFLUENT = (*M, "--envelope", "confluent")
INDEXES_OF_B = {"declared": "04 00 04", "normalized": "04 00 02", "unsigned": "02 00 02", "none": ""}


def row_of_b(counting):
    return bytes.fromhex(f"00 00000007 {INDEXES_OF_B[counting]} 08 05")


@pytest.mark.parametrize("counting", INDEXES_OF_B)
def test_the_right_way_is_suggested_and_works(counting):
    proto(SCHEMA)
    rows, wrong = [row_of_b(counting)], "none" if counting == "declared" else "declared"
    flags = (records(rows), *CONFLUENT, "--message", "Outer.B", "--confluent-indexes")
    assert convert(*flags, counting).to_pylist() == [{"b": 5}] and not stats()["warnings"]
    for on_error, status in [("fail", 1), ("skip", 0)]:
        refused = run("cat", *flags, wrong, "--on-error", on_error, status=status)
        assert not refused.stdout and f"--confluent-indexes {counting}" in refused.stderr

    def decode(chosen):
        return protolane.Decoder("m.proto", "Outer.B", envelope="confluent", confluent_indexes=chosen).decode(rows)

    assert decode(counting).to_pylist() == [{"b": 5}]
    with pytest.raises(protolane.DecodeError, match=f"confluent_indexes=.?{counting}"):
        decode(wrong)


def test_indexes_that_could_mean_another_message_are_warned_of():
    proto(SCHEMA)
    rows = [row_of_b("normalized")]
    flags = (records(rows), *CONFLUENT, "--message", "Outer.A")
    warning = run("cat", *flags).stderr
    assert "they mean Outer.B" in warning and "--confluent-indexes normalized" in warning
    assert "warning" not in run("cat", *flags, "--confluent-indexes", "declared").stderr
    with pytest.warns(protolane.DataWarning, match="they mean Outer.B"):
        protolane.Decoder("m.proto", "Outer.A", envelope="confluent").decode(rows)


def test_indexes_need_their_envelope():
    refused = run("cat", records([""]), *M, "--confluent-indexes", "none", status=2)
    assert "--envelope confluent" in refused.stderr
