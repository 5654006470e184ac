"""Score the list `trials` with the files `embeddings` and `backend`, and write `senone_scores`."""

from senone.corpus import Utterance
from senone.formats import FrameStore
from senone.scoring.trial_lists import read_trials
from senone.speaker.backend import ScoringBackend


def main() -> None:
    embeddings = FrameStore("embeddings")
    utterances = [
        Utterance(utterance_id, speaker=utterance_id.partition("-")[0], set="test", audio="")
        for utterance_id in embeddings
    ]
    trials = read_trials("trials", utterances)
    scores = ScoringBackend.load("backend").score_trials(trials, embeddings)
    trials.write_scores("senone_scores", scores)


if __name__ == "__main__":
    main()
