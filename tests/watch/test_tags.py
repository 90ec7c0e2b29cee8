"""A watch sends the tags of its branch."""

import pytest

pytestmark = [pytest.mark.only_on("sqlite"), pytest.mark.slow]


def test_a_tag_is_sent_even_if_the_head_has_not_moved(lab):
    lab.commit()
    lab.commit()
    lab.configure("history = 0")
    lab.watch()
    lab.repo.git("tag", "-a", "v1", "-m", "The first release", "HEAD~1")
    lab.watch()
    assert lab.api.get("gate", head="v1")["head"] == lab.repo.shas[-2]
