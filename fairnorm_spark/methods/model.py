"""`Model`: a fitted normalization that a service applies to one pair or a batch, with NumPy alone."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fairnorm_spark.errors import InputError, examples
from fairnorm_spark.labels import SEPARATOR, banded, fold
from fairnorm_spark.limits import MAX_NORM, MIN_NORM
from fairnorm_spark.methods.base import Curve, Profile, Role, ScoreType, score_range
from fairnorm_spark.methods.exports.forms import exported
from fairnorm_spark.methods.model_format import MODEL_FILE, ModelContents, write_contents
from fairnorm_spark.methods.normalizer import SampleNormalizer, Sides
from fairnorm_spark.methods.references import Fetch, holds_embeddings, profile_of
from fairnorm_spark.stats.arrays import Floats, Ints, positions_by_code
from fairnorm_spark.stats.similarity import Similarity, as_float64, exact_scores, prepared, squared_norms
from fairnorm_spark.storage.files import Location, writing
from fairnorm_spark.storage.output import claim

_log = logging.getLogger(__name__)

MERGED_BY = ("pool_by", "transaction_by")  # a model's `settings` hold those that it was fitted under

Value = TypeVar("Value")
Groups = str | float | Sequence[Any] | None


@dataclass(frozen=True)
class Threshold:
    """A decision threshold saved in a model, with its target FMR and each group's equivalent raw score."""

    target_fmr: float | None  # None at the FMR of a system's fixed threshold
    threshold: float  # on the scale of the normalized score
    decision_threshold: float  # the same before any squashing, where rounding makes no ties
    raw_thresholds: Mapping[str, float | None]  # each group's equivalent, in the system's own units
    measured_on: str  # the data that it was found on


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted normalization method, which normalizes scores and decides pairs with no Spark.

    Get one from `fit` or `load_model`. Raw scores are in the system's own units, and a normalized score
    is higher for a more alike pair. A group is given by its name, such as `female` or `female / Asian`,
    in any letter case, and a number stands for the band that it lies in. Each argument is one value, for
    one pair, or one for each pair of a batch.

    Parameters
    ----------
    method : str
        The method's name, such as `M3`.
    similarity : str or None
        How embeddings are scored, such as `cosine`. None if the model was fitted on scores.
    score_type : str
        The kind of raw score that it takes, such as `similarity` or `distance`.
    embedding_length : int or None
        The number of values in an embedding. None if the model was fitted on scores.
    group_by : tuple of str
        The attributes whose labels make up a group's name.
    groups : tuple of str
        The names of the cohort's groups.
    cohort_fingerprint : str or None
        Identifies the tables that it was fitted on.
    settings : mapping
        The settings of the fit, such as `ddof`.
    thresholds : tuple of Threshold
        The thresholds that `accepts` can apply.
    curves : mapping
        A per-group method's curve for each group. The one under None serves every other group.
    references : mapping
        A per-sample method's cohort data, by profile and then by group, with None as in `curves`.
    bands : mapping
        The edges that divide each numeric attribute into bands.
    group_side : {"both", "gallery", "probe"}
        The side whose group stands for a pair.
    warnings : tuple of str
        What was noticed about the cohort when the model was fitted.

    Examples
    --------
    M3 gives a score's distance from its group's impostor mean, in standard deviations. The same raw
    score thus means less in a group whose impostors score higher.

    >>> from fairnorm_spark import load_model
    >>> model = load_model("models/M3")
    >>> model.normalize(0.5, "female"), model.normalize(0.5, "male")
    (2.0, 3.0)
    >>> model.accepts(0.5, "female"), model.accepts(0.5, "male")
    (False, True)
    """

    # `fingerprint` hashes the repr, so a field that is added, renamed or moved changes every fingerprint.
    method: str
    similarity: Similarity | None
    score_type: ScoreType
    embedding_length: int | None
    group_by: tuple[str, ...]
    groups: tuple[str, ...]
    cohort_fingerprint: str | None
    settings: Mapping[str, Any]
    thresholds: tuple[Threshold, ...] = ()
    curves: Mapping[str | None, Curve] = field(default_factory=dict, repr=False)
    references: Mapping[Profile, Mapping[str | None, Fetch]] = field(default_factory=dict, repr=False)
    bands: Mapping[str, Sequence[float]] = field(default_factory=dict)
    group_side: str = "both"
    warnings: tuple[str, ...] = ()

    @property
    def needs_embeddings(self) -> bool:
        """Whether the model normalizes by each sample's embedding, so that a score alone is not enough."""
        return bool(self.references)

    @property
    def needs_group(self) -> bool:
        """Whether the model must be given each pair's demographic group to normalize its score."""
        return bool(self.group_by) and any(set(by_group) != {None} for by_group in self._by_group)

    @property
    def holds_embeddings(self) -> bool:
        """Whether the model contains the cohort's embeddings, which are biometric data."""
        return holds_embeddings(self.references)

    @property
    def role(self) -> Role:
        """The side of a pair, `gallery` or `probe`, whose group decides which curve normalizes the score."""
        return "probe" if self.group_side == "probe" else "gallery"

    @property
    def fingerprint(self) -> str:
        """A short hash of the model's description and curves, by which a manifest identifies it."""
        return hashlib.sha256(repr((self, self.curves)).encode()).hexdigest()[:16]

    @property
    def has_pooled_fit(self) -> bool:
        """Whether the model has a fit on the whole cohort, as a fallback for groups without their own."""
        return None in self._by_group[0]

    @property
    def profiles(self) -> tuple[Profile, ...]:
        """The statistics that a per-sample method needs of each sample. A per-group method has none."""
        return tuple(self.references)

    def knows_group(self, name: str) -> bool:
        """Say whether the cohort had this group.

        Parameters
        ----------
        name : str
            The group's name, in any letter case.

        Returns
        -------
        bool

        Examples
        --------
        >>> model = load_model("models/M3")
        >>> model.knows_group("Female"), model.knows_group("child")
        (True, False)
        """
        return bool(self._name_of(name))

    def serves(self, name: str) -> bool:
        """Say whether the model can normalize a group's scores, by the group's own fit or the pooled one.

        Parameters
        ----------
        name : str
            The group's name.

        Returns
        -------
        bool

        Examples
        --------
        >>> load_model("models/M3").serves("other")
        False
        """
        return all(self._name_of(name) in by_group or None in by_group for by_group in self._by_group)

    def threshold_for(self, target_fmr: float | None = None) -> Threshold:
        """Return one of the model's `thresholds`.

        Parameters
        ----------
        target_fmr : float, optional
            The FMR that the threshold was found for. By default the first threshold is returned.

        Returns
        -------
        Threshold
            If the model has none for this FMR, `InputError` is raised.

        Examples
        --------
        >>> load_model("models/M3").threshold_for(0.001).threshold
        2.5
        """
        for threshold in self.thresholds:
            if target_fmr in (None, threshold.target_fmr):
                return threshold
        targets = [entry.target_fmr for entry in self.thresholds]
        raise InputError(f"The model has no such threshold. Its target FMRs are {targets}.")

    def require_group(self, name: str) -> None:
        """Raise `InputError` if the model has nothing to normalize this group's scores with.

        Parameters
        ----------
        name : str
            The group's name.

        Returns
        -------
        None

        Examples
        --------
        >>> load_model("models/M3").require_group("female")
        """
        for by_group in self._by_group:
            self._for_group(by_group, name)

    def profile_of(self, profile: Profile, embeddings: ArrayLike, group: Groups) -> Floats:
        """Compute the centre and scale by which a per-sample method normalizes each sample's scores.

        Parameters
        ----------
        profile : Profile
            One of `profiles`.
        embeddings : array_like
            One row for each sample.
        group : str or sequence of str, or None
            The samples' groups. It may be None unless `needs_group`.

        Returns
        -------
        numpy.ndarray
            Two rows: the centre of each sample's scores against the cohort, and their scale.

        Examples
        --------
        >>> model = load_model("models/csls")
        >>> model.profile_of(model.profiles[0], [[1.0, 0.0]], None)[0].round(3).tolist()
        [0.7]
        """
        vectors = self._embeddings(embeddings)
        return self._profile(profile, vectors, np.arange(len(vectors)), group)

    def curve_for(self, name: str | None) -> Curve:
        """Return the curve by which a per-group method normalizes a group's scores.

        Parameters
        ----------
        name : str or None
            The group's name. It may be None unless `needs_group`.

        Returns
        -------
        Curve
            The group's curve or, if it has none, the whole cohort's. With neither, `InputError` is raised.

        Examples
        --------
        >>> load_model("models/M3").curve_for("female")
        Linear(centre=0.25, scale=0.125)
        """
        return self._for_group(self.curves, name)

    def reference_for(self, profile: Profile, name: str | None) -> Fetch:
        """Return the cohort data that a per-sample method compares a group's samples with.

        Parameters
        ----------
        profile : Profile
            One of `profiles`.
        name : str or None
            The group's name. It may be None unless `needs_group`.

        Returns
        -------
        callable
            A function of no arguments that loads the data, which may be large.

        Examples
        --------
        >>> model = load_model("models/csls")
        >>> fetch = model.reference_for(model.profiles[0], None)
        >>> fetch().top
        2
        """
        return self._for_group(self.references[profile], name)

    def score(self, gallery: ArrayLike, probe: ArrayLike) -> Any:
        """Compute raw scores from embeddings, exactly as an audit does.

        Parameters
        ----------
        gallery, probe : array of shape (length,) or (pairs, length)
            The two samples' embeddings. A single one is paired with every row of the other.

        Returns
        -------
        float or ndarray
            The scores in the system's own units: a float for one pair, and an array for a batch.

        Examples
        --------
        >>> model = load_model("models/csls")
        >>> round(model.score([1.0, 0.0], [3.0, 4.0]), 3)
        0.6
        >>> model.score([1.0, 0.0], [[3.0, 4.0], [4.0, 3.0]])
        array([0.6, 0.8])
        """
        left, right = self._embeddings(gallery), self._embeddings(probe)
        assert self.similarity
        left_rows, right_rows = _paired(len(left), len(right))
        scores = exact_scores(self.similarity, left, left_rows, right, right_rows)
        scores = 0.0 - scores if self.score_type == "distance" else scores
        return float(scores[0]) if np.ndim(gallery) == np.ndim(probe) == 1 else scores

    def offset(self, embedding: ArrayLike) -> Any:
        """Compute a sample's offset under `csls`, `fair-csls` or `FSN`.

        These methods subtract the mean of the two samples' offsets from a score. An offset depends on one
        embedding alone, so it can be stored at enrolment and passed to `normalize` or `accepts`.

        Parameters
        ----------
        embedding : array of shape (length,) or (samples, length)
            One embedding, or one in each row.

        Returns
        -------
        float or ndarray
            A float for one embedding, and an array for several.

        Examples
        --------
        >>> model = load_model("models/csls")
        >>> enrolled = model.offset([1.0, 0.0])
        >>> round(enrolled, 3)
        0.7
        >>> round(model.normalize(0.9, gallery_offset=enrolled, probe=[0.0, 1.0]), 3)
        0.2
        """
        vectors = self._embeddings(embedding)
        offsets = self._profile(self._offset_profile(), vectors, np.arange(len(vectors)), None)[0]
        return float(offsets[0]) if np.ndim(embedding) == 1 else offsets

    def _offset_profile(self) -> Profile:
        """Return the `Profile` by which `csls`, `fair-csls` or `FSN` computes a sample's offset.

        Raises `InputError` for any other method, since it has no offsets.
        """
        if not (profile := next(iter(self.references), None)) or not profile.is_offset:
            raise InputError(f"Method {self.method} gives a sample no offset, as csls, fair-csls and FSN do.")
        return profile

    def normalize(
        self,
        score: ArrayLike | None = None,
        group: Groups = None,
        *,
        gallery: ArrayLike | None = None,
        probe: ArrayLike | None = None,
        probe_group: Groups = None,
        gallery_offset: ArrayLike | None = None,
        probe_offset: ArrayLike | None = None,
    ) -> Any:
        """Normalize the score of one pair, or the scores of a batch.

        Parameters
        ----------
        score : float or array of shape (pairs,), optional
            Raw scores, in the system's own units. If omitted, they are computed from the embeddings.
        group : str, number or sequence of them, optional
            The gallery sample's group, which is also the probe's unless `probe_group` is given. If the
            model has a `group_side`, it is that side's group. Required if `needs_group`.
        gallery, probe : array of shape (length,) or (pairs, length), optional
            The two samples' embeddings. A single one is paired with every row of the other. Required if
            `needs_embeddings`, unless offsets are given.
        probe_group : str, number or sequence of them, optional
            The probe's group, if it differs from the gallery sample's.
        gallery_offset, probe_offset : float or array of shape (pairs,), optional
            Stored results of `offset`. With `score`, each stands in for that side's embedding.

        Returns
        -------
        float or ndarray
            A float for one pair, and an array for a batch. Higher means more alike.

        Raises
        ------
        InputError
            If a score or an embedding is invalid, a group is unknown, or a required argument is missing.

        Examples
        --------
        >>> model = load_model("models/M3")
        >>> model.normalize(0.5, "female")
        2.0
        >>> model.normalize([0.5, 0.5], ["female", "male"])
        array([2., 3.])

        A per-sample method takes embeddings:

        >>> round(load_model("models/csls").normalize(gallery=[1.0, 0.0], probe=[1.0, 0.0]), 3)
        0.3
        """
        decisions, is_one_pair = self._decide(
            score,
            group,
            gallery=gallery,
            probe=probe,
            probe_group=probe_group,
            gallery_offset=gallery_offset,
            probe_offset=probe_offset,
        )
        outputs = next(iter(self.curves.values())).output(decisions) if self.curves else decisions
        return float(outputs[0]) if is_one_pair else outputs

    def accepts(
        self,
        score: ArrayLike | None = None,
        group: Groups = None,
        *,
        gallery: ArrayLike | None = None,
        probe: ArrayLike | None = None,
        probe_group: Groups = None,
        target_fmr: float | None = None,
        gallery_offset: ArrayLike | None = None,
        probe_offset: ArrayLike | None = None,
    ) -> Any:
        """Decide whether pairs match, at one of the model's `thresholds`.

        Parameters
        ----------
        score : float or array of shape (pairs,), optional
            Raw scores, in the system's own units. If omitted, they are computed from the embeddings.
        group : str, number or sequence of them, optional
            The gallery sample's group, which is also the probe's unless `probe_group` is given. If the
            model has a `group_side`, it is that side's group. Required if `needs_group`.
        gallery, probe : array of shape (length,) or (pairs, length), optional
            The two samples' embeddings. A single one is paired with every row of the other. Required if
            `needs_embeddings`, unless offsets are given.
        probe_group : str, number or sequence of them, optional
            The probe's group, if it differs from the gallery sample's.
        target_fmr : float, optional
            The target FMR of the threshold to apply. By default, the first threshold is applied.
        gallery_offset, probe_offset : float or array of shape (pairs,), optional
            Stored results of `offset`. With `score`, each stands in for that side's embedding.

        Returns
        -------
        bool or ndarray
            True where the normalized score reaches the threshold: a bool for one pair, an array for a batch.

        Raises
        ------
        InputError
            If the model has no such threshold, or for any cause that `normalize` has.

        Examples
        --------
        >>> model = load_model("models/M3")
        >>> model.accepts(0.5, "male", target_fmr=0.001)
        True
        >>> model.accepts([0.5, 0.7], "female").tolist()
        [False, True]
        """
        threshold = self.threshold_for(target_fmr)
        decisions, is_one_pair = self._decide(
            score,
            group,
            gallery=gallery,
            probe=probe,
            probe_group=probe_group,
            gallery_offset=gallery_offset,
            probe_offset=probe_offset,
        )
        accepted = decisions >= threshold.decision_threshold
        return bool(accepted[0]) if is_one_pair else accepted

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the model to a folder, from which `load_model` reads it.

        If the model `holds_embeddings`, a warning is logged, since the folder then holds biometric data.

        Parameters
        ----------
        out : str or Path
            The folder to write. It may be any URI that `pyarrow.fs` opens.
        overwrite : bool, default False
            Whether to replace a model that is already there.

        Returns
        -------
        None

        Examples
        --------
        >>> load_model("models/M3").save("copy")
        >>> load_model("copy").normalize(0.5, "female")
        2.0
        """
        with claim(Location.of(out), MODEL_FILE, [MODEL_FILE], overwrite=overwrite) as output:
            write_contents(self.contents(), output.staging, lambda notice: _log.warning(notice.text()))
            output.commit()

    def export(
        self,
        to: str,
        out: str | Path | None = None,
        *,
        fmr: float | None = None,
        dialect: str = "spark",
        overwrite: bool = False,
    ) -> str | bytes:
        """Write the model in a form that a service can use without fairnorm.

        Parameters
        ----------
        to : {"sql", "onnx", "examples"}
            One SQL expression that gives `accepts`; a graph that gives `offset`; or made-up inputs with
            the model's answers, as JSON.
        out : str or Path, optional
            The file to write.
        fmr : float, optional
            The target FMR of the threshold to export. By default it is the model's first.
        dialect : {"spark", "ansi"}, default "spark"
            The kind of SQL.
        overwrite : bool, default False
            Whether to replace a file that is there.

        Returns
        -------
        str or bytes
            The file's content: bytes for `onnx`, and otherwise text.

        Examples
        --------
        >>> "`gallery_gender`" in load_model("models/M3").export("sql")
        True
        """
        content = exported(self, to, target_fmr=fmr, dialect=dialect)
        if to == "onnx" and self.holds_embeddings:
            _log.warning(
                "The graph holds the cohort's embeddings, which are biometric data: protect it as such."
            )
        if out is not None:
            file = Location.of(out)
            with writing(file):
                if file.is_folder() or (file.exists() and not overwrite):
                    raise InputError(f"{file} exists. Choose another name or, for a file, use --overwrite.")
                file.parent.make_folder()
                file.write_bytes(content)
        return content if to == "onnx" else content.decode()

    def contents(self) -> ModelContents:
        """Return the model's data in the form that `save` writes to its folder.

        Returns
        -------
        ModelContents
            The `curves` and `references`, and every other field in a `description` that JSON can hold.

        Examples
        --------
        >>> load_model("models/M3").contents().description["method"]
        'M3'
        """
        description = {
            "method": self.method,
            "similarity": self.similarity,
            "score_type": self.score_type,
            "embedding_length": self.embedding_length,
            "cohort_fingerprint": self.cohort_fingerprint,
            "settings": self.settings,
            "group_by": self.group_by,
            "groups": self.groups,
            "bands": self.bands,
            "group_side": self.group_side,
            "warnings": self.warnings,
            "thresholds": [asdict(threshold) for threshold in self.thresholds],
        }
        return ModelContents(description=description, curves=self.curves, references=self.references)

    @cached_property
    def _by_group(self) -> list[Mapping[str | None, object]]:
        """The model's fitted data, as a list of mappings keyed by group name.

        A per-group method has one, of its curves. A per-sample method has one of cohort data for each
        profile.
        """
        return [self.curves] if self.curves else list(self.references.values())

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each group's name, keyed by its case-folded form, which all its spellings share."""
        return {_group_key(name): name for name in self.groups}

    def _name_of(self, group: str) -> str | None:
        """Return the model's name for a group, however it is spelt, or None if there is no such group."""
        labels = str(group).split(SEPARATOR)
        if len(labels) == len(self.group_by):
            labels = [
                banded(label, self.bands.get(attribute, ()))
                for attribute, label in zip(self.group_by, labels, strict=True)
            ]
        return self._names.get(_group_key(SEPARATOR.join(labels)))

    def _for_group(self, by_group: Mapping[str | None, Value], group: str | None) -> Value:
        """Return a group's entry in `by_group` or, if it has none, the whole cohort's, under the key None.

        Raises `InputError` if there is neither, or if `group` is None and the method needs one.
        """
        if not self.group_by:
            group = self.groups[0] if self.groups else None
        elif group is None and set(by_group) != {None}:
            raise InputError(f"Method {self.method} needs each pair's group: one of {examples(self.groups)}.")
        name = group if group is None or group in self.groups else self._name_of(group)
        entry = by_group.get(name) or by_group.get(None)
        if entry is None:
            known = examples(name for name in by_group if name)
            raise InputError(f"The model has no group {examples([group])}. Its groups are {known}.")
        return entry

    def _decide(
        self,
        score: ArrayLike | None,
        group: Groups,
        *,
        gallery: ArrayLike | None,
        probe: ArrayLike | None,
        probe_group: Groups,
        gallery_offset: ArrayLike | None,
        probe_offset: ArrayLike | None,
    ) -> tuple[Floats, bool]:
        """Normalize pairs for `normalize` and `accepts`, from their scores, embeddings or stored offsets.

        Return an array with each pair's decision value (its normalized score before any squashing, to which
        thresholds apply), and whether the input was a single pair and not a batch.
        """
        if gallery_offset is not None or probe_offset is not None:
            return self._decide_by_offsets(
                score, embeddings=(gallery, probe), offsets=(gallery_offset, probe_offset)
            )
        if self.group_side == "probe" and probe_group is not None:
            group = probe_group
        if self.group_side != "both" or probe_group is None:
            probe_group = group
        if (score is None or self.references) and (gallery is None or probe is None):
            alternative = "" if self.references else "a score, or "
            raise InputError(
                f"Method {self.method} needs {alternative}the gallery's and the probe's embeddings."
            )
        if score is None:
            assert gallery is not None and probe is not None
            score = self.score(gallery, probe)
        scores = self._scores(score)
        decisions: Floats
        if self.curves:
            decisions = np.empty(len(scores))
            for name, positions in _positions_by_group(group, len(scores)):
                decisions[positions] = self.curve_for(name).decision(scores[positions])
        else:
            assert gallery is not None and probe is not None
            decisions = self._decide_by_profiles(
                scores,
                embeddings={"gallery": gallery, "probe": probe},
                groups={"gallery": group, "probe": probe_group},
            )
        return decisions, np.ndim(score) == 0

    def _decide_by_profiles(
        self, scores: Floats, embeddings: Mapping[Role, ArrayLike], groups: Mapping[Role, Groups]
    ) -> Floats:
        """Return each pair's normalized score under a per-sample method.

        Each embedding is compared with the cohort to get a centre and a scale. The result is (score − centre)
        / scale, averaged over the sides of the pair that the method uses.
        """
        vectors = {role: self._embeddings(embedding) for role, embedding in embeddings.items()}
        gallery_rows, probe_rows = _paired(len(vectors["gallery"]), len(vectors["probe"]))
        rows = {"gallery": gallery_rows, "probe": probe_rows}
        profiles = {
            profile.key: self._profile(
                profile, vectors[profile.role], rows[profile.role], groups[profile.role]
            )
            for profile in self.profiles
        }
        pairs = np.arange(len(gallery_rows))
        if len(pairs) != len(scores):
            raise InputError(f"There are {len(scores)} scores for {len(pairs)} pairs of embeddings.")
        # Row i holds the profiles of both samples of pair i. A `SampleNormalizer` reads no group code.
        sides = Sides(group=pairs, profiles=profiles)
        return SampleNormalizer(self.profiles).decision(scores, sides, gallery=pairs, probe=pairs)

    def _decide_by_offsets(
        self, score: ArrayLike | None, embeddings: tuple[Any, Any], offsets: tuple[Any, Any]
    ) -> tuple[Floats, bool]:
        """Subtract the two samples' mean offset from each score, and say whether the input was one pair.

        An offset that is not given is computed from the embedding. Each tuple holds the gallery's, then the
        probe's.
        """
        self._offset_profile()  # refuses a method that has no offsets
        for embedding, offset in zip(embeddings, offsets, strict=True):
            if embedding is None and (offset is None or score is None):
                raise InputError("Give both embeddings, or the score and each side's offset or embedding.")
        if score is None:
            score = self.score(gallery=embeddings[0], probe=embeddings[1])
        gallery_offset, probe_offset = (
            np.asarray(self.offset(embedding) if offset is None else offset, float)
            for embedding, offset in zip(embeddings, offsets, strict=True)
        )
        scores = self._scores(score)
        shapes_fit = {gallery_offset.shape, probe_offset.shape} <= {(), (1,), scores.shape}
        if not shapes_fit or not np.isfinite(gallery_offset + probe_offset).all():
            raise InputError("An offset must be one finite number, or one for each pair.")
        return ((scores - gallery_offset) + (scores - probe_offset)) / 2, np.ndim(score) == 0

    def _scores(self, score: ArrayLike) -> Floats:
        """Return raw scores as a flat array in which higher means more alike, so distances are negated.

        Raises `InputError` if they are nested, or one is NaN or outside the score type's range.
        """
        scores = np.atleast_1d(np.asarray(score, np.float64))
        if scores.ndim > 1:
            raise InputError(f"Give one score, or a flat list of them, not an array of shape {scores.shape}.")
        low, high = score_range(self.score_type)
        if not ((scores >= low) & (scores <= high)).all():
            raise InputError(f"A {self.score_type} score must be a finite number from {low:g} to {high:g}.")
        return 0.0 - scores if self.score_type == "distance" else scores

    def _embeddings(self, embeddings: ArrayLike) -> Floats:
        """Return one embedding or several as the rows of a float64 matrix.

        Raises `InputError` if the model was fitted on scores, or an embedding has the wrong shape or length,
        is not finite, is all zeros or has an extreme norm.
        """
        if self.similarity is None:
            raise InputError("The model was fitted on scores, so it takes scores and not embeddings.")
        vectors = as_float64(np.atleast_2d(embeddings))
        if vectors.ndim != 2:
            raise InputError(
                f"Give one embedding, or one in each row, not an array of shape {vectors.shape}."
            )
        if vectors.shape[1] != (self.embedding_length or vectors.shape[1]):
            raise InputError(
                f"The model takes embeddings of {self.embedding_length} values, not {vectors.shape[-1]}."
            )
        if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
            raise InputError("An embedding is non-finite or all zeros: a failure to acquire.")
        squares = squared_norms(vectors)
        if not ((squares >= MIN_NORM**2) & (squares <= MAX_NORM**2)).all():
            raise InputError(f"An embedding's norm must lie between {MIN_NORM:g} and {MAX_NORM:g}.")
        return vectors

    def _profile(self, profile: Profile, vectors: Floats, rows: Ints, group: Groups) -> Floats:
        """Compute the centre and the scale that normalize the scores of each of `vectors[rows]`, as two rows.

        Each vector is compared with the cohort data for its group. Raises `InputError` if a scale is 0.
        """
        assert self.similarity
        values = np.empty((2, len(rows)))
        for name, positions in _positions_by_group(group, len(rows)):
            reference = self.reference_for(profile, name)()
            distinct, inverse = np.unique(rows[positions], return_inverse=True)
            distinct_values = profile_of(
                reference,
                self.similarity,
                prepared(self.similarity, vectors[distinct]),
                self.settings["ddof"],
            )
            values[:, positions] = distinct_values[:, inverse]
        if not values[1].all():
            raise InputError("An embedding's scores against the cohort have no variance.")
        return values


def _group_key(name: str) -> str:
    """Return a key that is the same for every spelling of a group's name."""
    return SEPARATOR.join(map(fold, str(name).split(SEPARATOR)))


def _paired(galleries: int, probes: int) -> list[Ints]:
    """Return two index arrays, each pair's gallery row and its probe row, for so many embeddings of each.

    Equal numbers are paired row by row, and a single embedding with all the others: (1, 3) gives [0, 0, 0]
    and [0, 1, 2]. Any other numbers raise `InputError`.
    """
    if galleries != probes and 1 not in (galleries, probes):
        raise InputError(f"There are {galleries} gallery embeddings for {probes} probes.")
    return list(np.broadcast_arrays(np.arange(galleries), np.arange(probes)))


def _positions_by_group(group: Groups, pairs: int) -> list[tuple[str | None, Ints | slice]]:
    """List each distinct group name in `group`, with the positions of the pairs that have it.

    A single name, or None, covers all pairs with one slice. A sequence must have a name for each of the
    `pairs`, or `InputError` is raised.
    """
    if group is None or isinstance(group, str):
        return [(group, slice(None))]
    if isinstance(group, int | float) or np.ndim(group) == 0:
        return [(str(group), slice(None))]
    if len(group) != pairs:
        raise InputError(f"There are {len(group)} groups for {pairs} pairs.")
    codes: dict[str, int] = {}
    coded = np.array([codes.setdefault(name, len(codes)) for name in group], np.int64)
    names = list(codes)
    return [(names[code], positions) for code, positions in positions_by_code(coded)]
