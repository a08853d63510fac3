import re

import outside

from tilewright import layout

PAGE = (outside.ROOT / "docs" / "layouts.md").read_text("utf-8")


def test_the_examples_print_what_their_comments_say(capsys):
    for code in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(code, {})
        assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.MULTILINE)


def test_every_public_name_is_documented():
    assert [name for name in layout.__all__ if f"`{name}" not in PAGE] == []
