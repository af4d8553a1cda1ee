"""What a check has found, and the verdict that findings add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import Any, Literal


@dataclass(frozen=True)
class Finding:
    """One thing that a check has found. Code compares the `code`, since a sentence may be reworded.

    Attributes
    ----------
    code
        Such as "pulls_too_wide".
    level
        A "warning" means: do not use the result before you have looked. A "note" tells what was handled.
    sentence
        What happened, and what to try.
    numbers
        Those of the sentence, by name.
    """

    code: str
    level: Literal["warning", "note"]
    sentence: str
    numbers: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.sentence


def warning(code: str, sentence: str, **numbers: Any) -> Finding:
    """A finding that needs attention."""
    return Finding(code, "warning", sentence, numbers)


def note(code: str, sentence: str, **numbers: Any) -> Finding:
    """A finding that only informs."""
    return Finding(code, "note", sentence, numbers)


def left_out(count: int) -> list[Finding]:
    """The note on rows with a missing value, if there were any."""
    return [note("missing_rows", f"{count} row(s) with a missing value were left out.", rows=count)] if count else []


def as_html(text: str) -> str:
    """`text` for a page, on which it stays text."""
    # JupyterLab typesets anything between two dollar signs, unless they sit in different elements.
    return escape(text).replace("$", "<span>$</span>")


class Verdict:
    """What a careful physicist would check. Verdicts add up with `+`.

    Parameters
    ----------
    findings
        Of any checks.
    notes
        Sentences of your own. They get the code "remark".

    Examples
    --------
    >>> verdict = Verdict([warning("too_warm", "The hall was at 31 °C.", celsius=31)], notes=["Run 7 is short."])
    >>> verdict.ok, verdict.codes
    (False, ['too_warm', 'remark'])
    """

    def __init__(self, findings: Iterable[Finding] = (), notes: Iterable[object] = ()) -> None:
        remarks = [note("remark", str(sentence)) for sentence in notes]
        #: The warnings first.
        self.findings = tuple(sorted([*findings, *remarks], key=lambda finding: finding.level == "note"))

    @property
    def ok(self) -> bool:
        """Whether there is no warning."""
        return not self.warnings

    @property
    def codes(self) -> list[str]:
        """The code of each finding."""
        return [finding.code for finding in self.findings]

    @property
    def messages(self) -> list[str]:
        """The sentence of each finding."""
        return [finding.sentence for finding in self.findings]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The sentences that need attention."""
        return tuple(finding.sentence for finding in self.findings if finding.level == "warning")

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences that only inform."""
        return tuple(finding.sentence for finding in self.findings if finding.level == "note")

    def __add__(self, other: "Verdict") -> "Verdict":
        return Verdict(self.findings + other.findings)

    def about(self, subject: str) -> "Verdict":
        """The same findings, marked as being about one thing, for when several verdicts are added up.

        Parameters
        ----------
        subject
            It is put in front of each sentence.

        Returns
        -------
        Verdict

        Examples
        --------
        >>> Verdict(notes=["It is short."]).about("Run 7").messages
        ['Run 7: It is short.']
        """
        return Verdict(replace(finding, sentence=f"{subject}: {finding}") for finding in self.findings)

    def as_json(self) -> list[dict[str, Any]]:
        """Internal: the findings as plain entries, for a file."""
        return [asdict(finding) for finding in self.findings]

    @classmethod
    def from_json(cls, entries: Iterable[dict[str, Any]]) -> "Verdict":
        """The inverse of `as_json`."""
        return cls(Finding(**entry) for entry in entries)

    def _lines(self) -> list[str]:
        lines = [f"⚠ {sentence}" for sentence in self.warnings] or ["✓ All checks passed."]
        return lines + [f"Note: {sentence}" for sentence in self.notes]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        style = f"border-left: 4px solid {'#009e73' if self.ok else '#e69f00'}; padding-left: 8px; max-width: 50em"
        return f'<div style="{style}">{"<br>".join(map(as_html, self._lines()))}</div>'
