"""The bounded table."""

from lowering.ir.lru import LRU


def test_the_entry_that_was_used_longest_ago_makes_room():
    dropped = []
    table = LRU(2, dropped.append)
    for key in "abac":
        table.get_or_make(key, key.upper)
    table.put("a", "new")
    assert (dropped, table.items(), table.get("b")) == (["B"], [("c", "C"), ("a", "new")], None)
