"""report.html, and the shorter form that a notebook shows."""

from html import escape

from fairnorm_spark.io.result import AuditResult
from fairnorm_spark.report import findings
from fairnorm_spark.report.cases import cases_of


def notebook_html(result: AuditResult) -> str:
    return "".join(f"<p>{escape(text)}</p>" for case in cases_of(result) for text in findings.sentences(case))


def render(result: AuditResult) -> str:
    return f'<!doctype html><meta charset="utf-8"><title>Fairness audit</title>{notebook_html(result)}'
