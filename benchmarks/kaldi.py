"""Kaldi's GMM recipes, as calls to its binaries with the recipes' default options."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from shlex import quote

import numpy as np

from measure import Shell
from senone.corpus import Utterance
from senone.gmm import Gmm
from senone.hmm.phones import FIRST_SPEECH_ID, NOISE_ID, SILENCE_ID, WORD_POSITIONS, Phones
from senone.hmm.tree import STATE, DecisionTree
from senone.text.lexicon import Lexicon
from senone.utils.types import Array

_ALIGN_COMMAND = "gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --retry-beam=40"
_FMLLR_OPTIONS = "--fmllr-update-type=full --spk2utt=ark:spk2utt"
_NONSPEECH_PHONES = f"{SILENCE_ID}:{NOISE_ID}"

_CMVN_PIPE = "apply-cmvn --norm-vars=true --utt2spk=ark:utt2spk scp:cmvn.scp scp:feats.scp ark:-"
_SPLICE_PIPE = f"{_CMVN_PIPE} | splice-feats --left-context=4 --right-context=4 ark:- ark:-"
_LDA_PIPE = f"{_SPLICE_PIPE} | transform-feats lda.mat ark:- ark:-"
# These rspecifiers are quoted for the shell.
DELTA_FEATURES = f"'ark,s,cs:{_CMVN_PIPE} | add-deltas ark:- ark:- |'"
LDA_FEATURES = f"'ark,s,cs:{_LDA_PIPE} |'"
SAT_FEATURES = (
    f"'ark,s,cs:{_LDA_PIPE} | transform-feats --utt2spk=ark:utt2spk ark:fmllr ark:- ark:- |'"
)
_FEATURES_BY_SYSTEM = {
    "mono": DELTA_FEATURES,
    "tri": DELTA_FEATURES,
    "lda": LDA_FEATURES,
    "sat": SAT_FEATURES,
}

_MONOPHONE_REALIGNMENT_PASSES = (*range(1, 11), 12, 14, 16, 18, 20, 23, 26, 29, 32, 35, 38)
_TRANSFORM_PASSES = (2, 4, 6, 12)
_KALDI_PDF_CLASS_KEY = -1  # What a question about the HMM state asks for, in Kaldi's trees.


class Kaldi(Shell):
    """Runs one job at a time on the data in its directory. A `system` names its files."""

    def prepare_data(self, utterances: Sequence[Utterance]) -> None:
        """Write a data directory for sorted `utterances`, whose audio paths are absolute.

        For `sat`, each utterance's id must begin with its speaker's.
        """
        self.write_lines("wav.scp", [f"{item.id} {item.audio}" for item in utterances])
        self.write_speaker_maps({item.id: item.speaker for item in utterances})

    def write_speaker_maps(self, speaker_by_utterance: Mapping[str, str]) -> None:
        """Write utt2spk and spk2utt."""
        ids_by_speaker = defaultdict(list)
        for utterance_id, speaker in speaker_by_utterance.items():
            ids_by_speaker[speaker].append(utterance_id)
        self.write_lines("utt2spk", map(" ".join, speaker_by_utterance.items()))
        speaker_lines = (" ".join([speaker, *ids]) for speaker, ids in ids_by_speaker.items())
        self.write_lines("spk2utt", sorted(speaker_lines))

    def prepare_language(self, lexicon: Lexicon, transcripts: Mapping[str, list[str]]) -> None:
        """Write the files of prepare_lang.sh, with senone's phone ids."""
        word_ids = {word: word_id for word_id, word in enumerate(lexicon.entries, 1)}
        transcript_lines = (
            f"{utterance_id} {join_values(word_ids[word] for word in words)}"
            for utterance_id, words in transcripts.items()
        )
        self.write_lines("text.int", transcript_lines)
        lexicon_lines, _ = _format_lexicon_fst(lexicon, disambiguate=False)
        self.write_lines("L.txt", lexicon_lines)
        self.run("fstcompile L.txt | fstarcsort --sort_type=olabel >L.fst")

        # A speech phone has consecutive ids, one for each position in a word.
        speech_ids = range(FIRST_SPEECH_ID, len(Phones(lexicon.phones)))
        position_count = len(WORD_POSITIONS)
        phone_sets = [str(SILENCE_ID), str(NOISE_ID)]
        for start in range(0, len(speech_ids), position_count):
            phone_sets.append(join_values(speech_ids[start : start + position_count]))
        position_questions = [
            join_values(speech_ids[position::position_count]) for position in WORD_POSITIONS
        ]
        self.write_lines("sets.int", phone_sets)
        self.write_lines("roots.int", [f"shared split {phone_set}" for phone_set in phone_sets])
        self.write_lines("extra.int", position_questions)
        self.write_lines("topo", _format_topology(speech_ids))

    def extract_features(self, kind: str = "mfcc", options: str = "") -> None:
        """Write the features, and each speaker's CMVN statistics."""
        self.run(
            f"compute-{kind}-feats --use-energy=false {options} scp:wav.scp "
            "ark,scp:feats.ark,feats.scp",
            "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark,scp:cmvn.ark,cmvn.scp",
        )

    def train_mono(self, gaussian_count: int) -> None:
        """Run the steps of train_mono.sh."""
        subset_features = f"{DELTA_FEATURES}' subset-feats --n=10 ark:- ark:- |'"
        self.run(
            f"gmm-init-mono --shared-phones=sets.int --train-feats={subset_features} "
            "topo 39 mono.mdl mono.tree",
            "compile-train-graphs mono.tree mono.mdl L.fst ark:text.int ark:graphs",
            f"align-equal-compiled ark:graphs {DELTA_FEATURES} ark:ali",
        )
        self._run_training_passes(
            "mono",
            gaussian_count,
            passes=range(40),
            realignment_passes=_MONOPHONE_REALIGNMENT_PASSES,
            last_mix_up_pass=30,
        )

    def train_tri(self, leaf_count: int, gaussian_count: int) -> None:
        """Run the steps of train_deltas.sh, from the alignments of `mono`."""
        self._initialize_triphone_model("tri", "mono", leaf_count)
        self._run_training_passes("tri", gaussian_count)

    def train_lda(self, leaf_count: int, gaussian_count: int) -> None:
        """Run the steps of train_lda_mllt.sh, from the alignments of `tri`."""
        self.run(
            f"{_make_speech_posterior_pipe('tri.mdl', 'tri.ali')} | "
            f"acc-lda --rand-prune=4 tri.mdl 'ark,s,cs:{_SPLICE_PIPE} |' ark:- lda.acc",
            "est-lda --dim=40 lda.mat lda.acc",
        )
        self._initialize_triphone_model("lda", "tri", leaf_count)
        self._run_training_passes("lda", gaussian_count, update_transform=self._update_mllt)

    def train_sat(self, leaf_count: int, gaussian_count: int) -> None:
        """Run the steps of train_sat.sh, from the alignments of `lda`. Also write sat.alimdl."""
        self.run(
            f"{_make_speech_posterior_pipe('lda.mdl', 'lda.ali')} | "
            f"gmm-est-fmllr {_FMLLR_OPTIONS} lda.mdl {LDA_FEATURES} ark:- ark:fmllr"
        )
        self._initialize_triphone_model("sat", "lda", leaf_count)
        self._run_training_passes(
            "sat", gaussian_count, occupancy_power=0.2, update_transform=self._update_fmllr
        )
        self.run(
            "ali-to-post ark:ali ark:- | "
            f"gmm-acc-stats-twofeats sat.mdl {SAT_FEATURES} {LDA_FEATURES} ark,s,cs:- acc",
            "gmm-est --power=0.2 --remove-low-count-gaussians=false sat.mdl acc sat.alimdl",
        )

    def align(self, system: str) -> None:
        """Write `system`.ali. `sat` takes two passes, as in align_fmllr.sh."""
        compile_command = f"compile-train-graphs {system}.tree {system}.mdl L.fst ark:text.int"
        align_command = f"{_ALIGN_COMMAND} --beam=10"
        if system != "sat":
            self.run(
                f"{compile_command} ark:- | "
                f"{align_command} {system}.mdl ark:- {_FEATURES_BY_SYSTEM[system]} ark:{system}.ali"
            )
            return
        self.run(
            f"{compile_command} ark:graphs",
            f"{align_command} sat.alimdl ark:graphs {LDA_FEATURES} ark:first.ali",
        )
        self._estimate_initial_fmllr()
        self.run(f"{align_command} sat.mdl ark:graphs {SAT_FEATURES} ark:sat.ali")

    def convert_model(self, model: Gmm, system: str) -> None:
        """Write senone's model in Kaldi's format, with the same tree, transitions and Gaussians."""
        self.write_lines(f"{system}.tree", [_format_tree(model.hmm.tree)])
        flat_model = self.run(f"gmm-init-model-flat --binary=false {system}.tree topo -")
        # The section holds its length, and then a phone, an HMM state and a pdf for each triple.
        _, *triple_fields = re.split("</?Triples>", flat_model)[1].split()
        phone_ids, hmm_states, _ = np.array(triple_fields, int).reshape(-1, 3).T
        probabilities = model.hmm.transitions[phone_ids, hmm_states]
        # Transition ids count from 1, so the first entry is a placeholder.
        log_probabilities = np.log([1, *probabilities[probabilities > 0]])
        topology_and_triples = flat_model.split("<LogProbs>")[0]
        gaussians = model.gaussians
        lines = [
            f"{topology_and_triples} <LogProbs> {_format_array(log_probabilities)}",
            "</LogProbs> </TransitionModel>",
            f"<DIMENSION> {gaussians.mean.shape[1]} <NUMPDFS> {model.hmm.pdf_count}",
        ]
        for pdf in range(model.hmm.pdf_count):
            mixture = gaussians.select_rows(gaussians.pdf == pdf)
            lines += [
                f"<DiagGMM> <WEIGHTS> {_format_array(mixture.weight)}",
                f"<MEANS_INVVARS> {_format_array(mixture.mean / mixture.variance)}",
                f"<INV_VARS> {_format_array(1 / mixture.variance)} </DiagGMM>",
            ]
        self.write_lines(f"{system}.txt", lines)
        self.run(f"gmm-copy {system}.txt {system}.mdl")

    def make_graph(self, system: str, lexicon: Lexicon, arpa_path: Path) -> None:
        """Run the steps of format_lm.sh and mkgraph.sh. Word ids count from 1 in lexicon order."""
        words = ["<eps>", *lexicon.entries, "#0", "<s>", "</s>"]
        self.write_lines("words.txt", [f"{word} {word_id}" for word_id, word in enumerate(words)])
        lexicon_lines, disambiguation_ids = _format_lexicon_fst(lexicon, disambiguate=True)
        self.write_lines("L_disambig.txt", lexicon_lines)
        self.write_lines("disambig.int", map(str, disambiguation_ids))
        self.run(
            "fstcompile L_disambig.txt | fstarcsort --sort_type=olabel >L_disambig.fst",
            "arpa2fst --disambig-symbol='#0' --read-symbol-table=words.txt "
            f"{quote(str(arpa_path))} G.fst",
            "fsttablecompose L_disambig.fst G.fst | fstdeterminizestar --use-log=true | "
            "fstminimizeencoded | fstpushspecial >LG.fst",
            "fstcomposecontext --context-size=3 --central-position=1 "
            "--read-disambig-syms=disambig.int ilabels <LG.fst | "
            "fstarcsort --sort_type=ilabel >CLG.fst",
            "make-h-transducer --disambig-syms-out=disambig_tid.int --transition-scale=1.0 "
            f"ilabels {system}.tree {system}.mdl >Ha.fst",
            "fsttablecompose Ha.fst CLG.fst | fstdeterminizestar --use-log=true | "
            "fstrmsymbols disambig_tid.int | fstrmepslocal | fstminimizeencoded >HCLGa.fst",
            f"add-self-loops --self-loop-scale=0.1 --reorder=true {system}.mdl HCLGa.fst | "
            f"fstconvert --fst_type=const >HCLG.fst; mv HCLG.fst {system}.fst",
        )

    def decode(self, system: str, rspecifier: str, options: str) -> dict[str, list[str]]:
        """Return each utterance's best words in the graph that `make_graph` wrote."""
        return self.read_hypotheses(
            f"gmm-decode-faster {options} {system}.mdl {system}.fst {rspecifier} ark,t:-"
        )

    def create_set_directory(self, set_name: str) -> "Kaldi":
        """Return a subdirectory for another set, with links to this directory's `sat` system."""
        kaldi = Kaldi(self.directory / set_name, self.binary_directory)
        kaldi.run("ln -sf ../{L.fst,words.txt,lda.mat,sat.{mdl,alimdl,tree,fst}} .")
        return kaldi

    def estimate_unsupervised_fmllr(self) -> None:
        """Estimate decode_fmllr.sh's transforms, but from best paths, which is faster."""
        decode_command = "gmm-decode-faster --acoustic-scale=0.0833 --max-active=2000"
        self.run(
            f"{decode_command} --beam=10 sat.alimdl sat.fst {LDA_FEATURES} "
            "ark:/dev/null ark:first.ali"
        )
        self._estimate_initial_fmllr()
        self.run(f"{decode_command} --beam=13 sat.mdl sat.fst {SAT_FEATURES} ark:/dev/null ark:ali")
        self._update_fmllr()

    def read_hypotheses(self, command: str) -> dict[str, list[str]]:
        """Run `command`, which prints each utterance's word ids, and return the words."""
        words = (self.directory / "words.txt").read_text().split()[::2]
        hypotheses = {}
        for line in self.run(command).splitlines():
            utterance_id, *word_ids = line.split()
            hypotheses[utterance_id] = [words[int(word_id)] for word_id in word_ids]
        return hypotheses

    def count_pdfs(self, system: str) -> int:
        lines = self.run(f"gmm-info {system}.mdl").splitlines()
        model_info = dict(line.rsplit(" ", 1) for line in lines)
        return int(model_info["number of pdfs"])

    def _update_mllt(self) -> None:
        self.run(
            f"{_make_speech_posterior_pipe('lda.mdl', 'ali')} | "
            f"gmm-acc-mllt --rand-prune=4 lda.mdl {LDA_FEATURES} ark:- mllt.acc",
            "est-mllt mllt.mat mllt.acc; gmm-transform-means mllt.mat lda.mdl lda.mdl",
            "compose-transforms mllt.mat lda.mat new.mat; mv new.mat lda.mat",
        )

    def _estimate_initial_fmllr(self) -> None:
        self.run(
            f"{_make_speech_posterior_pipe('sat.alimdl', 'first.ali')} | "
            f"gmm-post-to-gpost sat.alimdl {LDA_FEATURES} ark:- ark:- | "
            f"gmm-est-fmllr-gpost {_FMLLR_OPTIONS} sat.mdl {LDA_FEATURES} ark,s,cs:- ark:fmllr"
        )

    def _update_fmllr(self) -> None:
        self.run(
            f"{_make_speech_posterior_pipe('sat.mdl', 'ali')} | "
            f"gmm-est-fmllr {_FMLLR_OPTIONS} sat.mdl {SAT_FEATURES} ark:- ark:step",
            "compose-transforms --b-is-affine=true ark:step ark:fmllr ark:new; mv new fmllr",
        )

    def _initialize_triphone_model(self, system: str, aligner: str, leaf_count: int) -> None:
        """Build a tree, a model and training graphs from the alignments of `aligner`."""
        self.run(
            f"acc-tree-stats --ci-phones={_NONSPEECH_PHONES} {aligner}.mdl "
            f"{_FEATURES_BY_SYSTEM[system]} ark:{aligner}.ali treeacc",
            "cluster-phones treeacc sets.int questions.int; cat extra.int >>questions.int",
            "compile-questions topo questions.int questions.qst",
            f"build-tree --max-leaves={leaf_count} --cluster-thresh=0 "
            f"treeacc roots.int questions.qst topo {system}.tree",
            f"gmm-init-model {system}.tree treeacc topo {system}.mdl",
            f"convert-ali {aligner}.mdl {system}.mdl {system}.tree ark:{aligner}.ali ark:ali",
            f"compile-train-graphs {system}.tree {system}.mdl L.fst ark:text.int ark:graphs",
        )

    def _run_training_passes(
        self,
        system: str,
        gaussian_count: int,
        *,
        passes: range = range(1, 35),
        realignment_passes: Sequence[int] = (10, 20, 30),
        last_mix_up_pass: int = 25,
        occupancy_power: float = 0.25,
        update_transform: Callable[[], None] | None = None,
    ) -> None:
        """Run Viterbi training. The defaults are those of Kaldi's triphone recipes."""
        pdf_count = self.count_pdfs(system)
        features = _FEATURES_BY_SYSTEM[system]
        for pass_number in passes:
            if pass_number in realignment_passes:
                beam = 6 if pass_number == 1 else 10
                self.run(
                    f"{_ALIGN_COMMAND} --beam={beam} {system}.mdl ark:graphs {features} ark:ali"
                )
            if update_transform and pass_number in _TRANSFORM_PASSES:
                update_transform()
            mix_up_count = min(pass_number, last_mix_up_pass)
            added_count = (gaussian_count - pdf_count) * mix_up_count // last_mix_up_pass
            min_occupancy = 3 if pass_number == 0 else 10
            self.run(
                f"gmm-acc-stats-ali {system}.mdl {features} ark:ali acc",
                f"gmm-est --mix-up={pdf_count + added_count} --power={occupancy_power} "
                f"--min-gaussian-occupancy={min_occupancy} {system}.mdl acc {system}.mdl",
            )


def join_values(values: Iterable[object]) -> str:
    return " ".join(map(str, values))


def _make_speech_posterior_pipe(model_filename: str, alignment_filename: str) -> str:
    """Return a pipeline that writes an alignment's posteriors, with no weight on non-speech."""
    return (
        f"ali-to-post ark:{alignment_filename} ark:- | "
        f"weight-silence-post 0 {_NONSPEECH_PHONES} {model_filename} ark:- ark:-"
    )


def _format_array(values: Array) -> str:
    """Return a vector or a matrix in Kaldi's text format."""
    rows = map(join_values, np.atleast_2d(values).tolist())
    return "[ " + "\n".join(rows) + " ]\n"


def _format_topology(speech_ids: range) -> list[str]:
    """Return prepare_lang.sh's topology: 3 left-to-right states for speech, and 5 for silence."""
    # Each state maps its successors to their transition probabilities.
    speech_states = [{state: 0.75, state + 1: 0.25} for state in range(3)]
    inner_state = dict.fromkeys(range(1, 5), 0.25)
    first_state = dict.fromkeys(range(4), 0.25)
    last_state = {4: 0.75, 5: 0.25}
    nonspeech_states = [first_state, inner_state, inner_state, inner_state, last_state]

    lines = ["<Topology>"]
    for phone_ids, states in (
        (speech_ids, speech_states),
        ((SILENCE_ID, NOISE_ID), nonspeech_states),
    ):
        lines.append(f"<TopologyEntry> <ForPhones> {join_values(phone_ids)} </ForPhones>")
        for state, successors in enumerate(states):
            transitions = " ".join(
                f"<Transition> {successor} {probability}"
                for successor, probability in successors.items()
            )
            lines.append(f"<State> {state} <PdfClass> {state} {transitions} </State>")
        lines.append(f"<State> {len(states)} </State> </TopologyEntry>")
    return [*lines, "</Topology>"]


def _format_tree(tree: DecisionTree) -> str:
    """Return `tree` as a Kaldi ContextDependency in text form."""

    def format_node(node: int) -> str:
        if node < 0:  # A leaf.
            pdf = -1 - node
            return f"CE {pdf}"
        context, question, yes_node, no_node = tree.nodes[node]
        key = _KALDI_PDF_CLASS_KEY if context == STATE else context
        yes_values = _format_array(np.flatnonzero(tree.questions[question]))
        return f"SE {key} {yes_values} {{ {format_node(yes_node)} {format_node(no_node)} }}"

    subtrees = " ".join(map(format_node, tree.root[1:]))
    root_table = f"TE 1 {len(tree.root)} ( NULL {subtrees} )"
    return f"ContextDependency 3 1 ToPdf {root_table} EndContextDependency"


def _format_lexicon_fst(lexicon: Lexicon, *, disambiguate: bool) -> tuple[list[str], range]:
    """Return L in OpenFst's text format, and the ids of the disambiguation symbols.

    L has those symbols only with `disambiguate`. Silence between words has probability 0.5.
    """
    phones = Phones(lexicon.phones)
    entries = [
        (word_id, tuple(phones.encode(pronunciation)), -math.log(probability))
        for word_id, pronunciations in enumerate(lexicon.entries.values(), 1)
        for pronunciation, probability in pronunciations.items()
    ]
    homophone_counts = Counter(phone_ids for _, phone_ids, _ in entries)
    prefixes = {phone_ids[:end] for phone_ids in homophone_counts for end in range(len(phone_ids))}
    # The first symbol is for the language model's back-off, and the last follows silence.
    disambiguation_ids = range(len(phones), len(phones) + max(homophone_counts.values()) + 2)

    start_state, loop_state, silence_state, disambiguation_state = range(4)
    silence_cost = math.log(2)
    arcs: list[tuple[float, ...]] = [
        (start_state, loop_state, 0, 0, silence_cost),
        (start_state, silence_state, 0, 0, silence_cost),
    ]
    if disambiguate:
        backoff_word_id = len(lexicon.entries) + 1
        arcs.append((silence_state, disambiguation_state, SILENCE_ID, 0))
        arcs.append((disambiguation_state, loop_state, disambiguation_ids[-1], 0))
        arcs.append((loop_state, loop_state, disambiguation_ids[0], backoff_word_id))
    else:
        arcs.append((silence_state, loop_state, SILENCE_ID, 0))

    last_state = disambiguation_state
    used_symbol_counts: Counter[tuple[int, ...]] = Counter()
    for word_id, phone_ids, cost in entries:
        input_labels = list(phone_ids)
        if disambiguate and (homophone_counts[phone_ids] > 1 or phone_ids in prefixes):
            used_symbol_counts[phone_ids] += 1
            input_labels.append(disambiguation_ids[used_symbol_counts[phone_ids]])
        source_state = loop_state
        output_label = word_id
        for input_label in input_labels[:-1]:
            last_state += 1
            arcs.append((source_state, last_state, input_label, output_label, cost))
            source_state = last_state
            # Only a word's first arc has its label and its cost.
            output_label = 0
            cost = 0
        final_cost = cost + silence_cost
        for target_state in loop_state, silence_state:
            arcs.append((source_state, target_state, input_labels[-1], output_label, final_cost))
    return [*map(join_values, arcs), str(loop_state)], disambiguation_ids
