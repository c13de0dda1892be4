"""`intent`, `prompt` and `ask`: the commands that lead from a description to a program."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from bootstrap.errors import FAILED, REFUSED
from loader.options import Options, UsageError
from octoflow.ask import Unclear, attempts, files_for
from octoflow.ask.dialogue import DEFAULT_RETRIES
from octoflow.compiler import Request
from octoflow.intent import SCHEMA_PATH, Document, IntentError, Program, translate
from octoflow.intent.operations import DOMAINS, Catalogue
from octoflow.intent.problems import Refusal, printable
from octoflow.intent.prompt import pre_prompt
from octoflow.intent.translation import program_path
from octoflow.models import DEFAULT_WAIT, Model, ModelError, open_model
from octoflow.registry.added import added_names
from octoflow.services.drafts import replace_file


class Intents:
    """`show` and `complain` write a line to stdout and to stderr, and `run` runs a program."""

    def __init__(
        self,
        options: Options,
        show: Callable[[str], int],
        complain: Callable[[str], None],
        run: Callable[[Options, Request], int],
    ) -> None:
        self._options = options
        self._show = show
        self._complain = complain
        self._run = run

    def intent(self) -> int:
        options = self._options
        if options.schema:
            return self._show(SCHEMA_PATH.read_text().rstrip())
        document = Document.read(options.files[0])
        program = translate(document, options.include, options.permissions if options.has_grants else None)
        self._keep_from_overwriting([document.path, *(own["path"] for own in document.inputs.values())])
        return self._deliver(program)

    def prompt(self) -> int:
        options = self._options
        domains = options.domain.split(",") if options.domain else list(DOMAINS)
        if unknown := [own for own in domains if own not in DOMAINS]:
            raise UsageError(f"--domain takes some of {','.join(DOMAINS)}, not {unknown[0]!r}")
        return self._show(pre_prompt(self._catalogue([*options.files, *options.use]), domains, options.long))

    def ask(self) -> int:
        options = self._options
        request, *paths = options.files
        if not request.strip():
            raise UsageError("the request is empty")
        try:
            header = True if options.header else False if options.no_header else None
            files = files_for(request, paths, options.permissions, header, options.to)
            self._keep_from_overwriting([*files.outputs, *(own["path"] for own in files.inputs.values())])
            catalogue = self._catalogue(options.use)
            retries = DEFAULT_RETRIES if options.retries is None else options.retries
            with chosen_model(options)() as model:
                for attempt in attempts(
                    model, request, files, catalogue, retries, not options.unconstrained, options.long
                ):
                    for problem in attempt.problems[:1]:
                        self._complain(printable(f"octoflow: refused by the {problem.gate} gate: {problem.located()}"))
        except Unclear as error:
            raise UsageError(str(error)) from None
        except ModelError as error:
            self._complain(f"octoflow: error: {error}")
            return FAILED
        if not model.takes_schemas:
            self._complain("octoflow: note: the endpoint refused the schema, so decoding was not constrained")
        if not (attempt.program and attempt.document):
            self._complain(f"octoflow: error: {printable(model.name)} gave no valid intent. Its last answer was:")
            self._complain("\n".join(map(printable, attempt.reply.text.splitlines())))
            return REFUSED
        try:  # on the real rows, now that the model is gone
            program = translate(attempt.document, options.include, files.permissions)
        except IntentError:
            self._complain(attempt.program.source)
            raise
        return self._deliver(program)

    def _catalogue(self, modules: Iterable[str]) -> Catalogue:
        catalogue = Catalogue(program_path(""), self._options.include)
        for module in dict.fromkeys([*added_names(os.path.dirname(catalogue.path)), *modules]):
            try:
                catalogue.add_module(module.removesuffix(".flow"))
            except Refusal as refusal:
                raise UsageError(refusal.message) from None
        return catalogue

    def _keep_from_overwriting(self, paths: list[str]) -> None:
        output = self._options.output
        if output and os.path.realpath(output) in (os.path.realpath(own) for own in paths if "\0" not in own):
            raise UsageError(f"-o {output} is one of the program's own files")

    def _deliver(self, program: Program) -> int:
        """Standard output is the program's own if it runs, so it is then shown on standard error."""
        options = self._options
        if options.output:
            try:
                replace_file(options.output, program.source.encode())
            except OSError as error:
                raise UsageError(f"cannot write {options.output}: {error.strerror}") from None
        if options.run:
            self._complain(program.source)
        elif not options.output:
            self._show(program.source.removesuffix("\n"))
        needs = [f"the run needs {' '.join(program.flags)}"] * bool(program.flags and not options.run)
        for note in [*program.notes, *needs]:
            self._complain(f"octoflow: note: {note}")
        if not options.run:
            return 0
        return self._run(options, Request(program.path, text=program.source, include=options.include))


def chosen_model(options: Options) -> Callable[[], Model]:
    """What opens it, or raises ModelError. Nothing is sent, or downloaded, unless the user says where."""
    if options.local and options.endpoint:
        raise UsageError("give --endpoint or --local, not both")
    endpoint = None if options.local else options.endpoint or os.environ.get("OCTOFLOW_ENDPOINT")
    if not endpoint and not options.local:
        raise UsageError("choose a model, with --endpoint URL (such as http://localhost:8080/v1) or --local")
    name = options.model or (None if options.local else os.environ.get("OCTOFLOW_MODEL"))
    return lambda: open_model(endpoint, name, os.environ.get("OCTOFLOW_API_KEY", ""), options.wait or DEFAULT_WAIT)
