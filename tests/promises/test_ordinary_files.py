"""A file as people really save it means what a clean one does, or gets a message that names the cause."""

import re

import pytest

from relay.errors import RelayError
from tests.promises.typed_files import FORMATS, meaning


def _text(change):
    return lambda form: change(form.clean).encode()


def _words(change):
    def changed(form):
        text = form.clean
        for word in form.any_case:
            assert word in text
            text = text.replace(word, change(word))
        return text.encode()

    return changed


def _commented(encoding):
    def changed(form):
        return re.sub("^# |<registry>", _comment, form.clean, count=1, flags=re.M).encode(encoding)

    return changed


def _comment(start):
    return "# M\xe9t\xe9o: " if start[0] == "# " else "<registry><!-- M\xe9t\xe9o -->"


# How each is made, and what a refusal must say. With None, it may not be refused.
VARIANTS = {
    "CRLF": (_text(lambda text: text.replace("\n", "\r\n")), None),
    "CR": (_text(lambda text: text.replace("\n", "\r")), None),
    "BOM": (_text(lambda text: "\ufeff" + text), None),
    "BOM after a blank line": (_text(lambda text: "\n\ufeff" + text), None),
    "no final newline": (_text(str.rstrip), None),
    "blank lines around": (_text(lambda text: f"\n \n{text}\n\t\n\n"), None),
    "blank lines between": (_text(lambda text: re.sub(r"\n(?!\t)", "\n\n", text)), None),
    "trailing blanks": (_text(lambda text: text.replace("\n", " \t \n")), None),
    "indented": (_text(lambda text: re.sub("(?m)^", "  ", text)), "[Ii]ndent"),
    "spaces for tabs": (_text(lambda text: text.replace("\t", "    ")), "tabs"),
    "tabs for spaces": (_text(lambda text: re.sub(r'(?m)^([^ \t\n"]+) ', "\\1\t", text)), None),
    "no-break spaces": (_text(lambda text: text.replace(" ", "\xa0")), "no-break space"),
    "curly quotes": (_text(lambda text: re.sub('"(.*?)"', "\u201c\\1\u201d", text)), "curly|straight"),
    "upper case": (_words(str.upper), None),
    "lower case": (_words(str.lower), None),
    "an accent in a comment": (_commented("utf-8"), None),
    "an accent in a comment, from Windows": (_commented("cp1252"), "UTF-8"),
    "UTF-16": (lambda form: form.clean.encode("utf-16"), "UTF-8"),
    "UTF-16 without a BOM": (lambda form: form.clean.encode("utf-16-be"), "UTF-8"),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_means_the_same_or_the_cause_is_named(name, variant, tmp_path):
    form, (change, cause) = FORMATS[name], VARIANTS[variant]
    clean = meaning(form, form.clean.encode(), tmp_path)
    try:
        assert meaning(form, change(form), tmp_path) == clean
    except RelayError as error:
        assert cause and re.search(cause, str(error).replace(str(tmp_path), "")), error
