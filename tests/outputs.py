"""Read an experiment's result files."""

from senone.formats import read_tsv


def read_error_rates(results_directory, set_name="test"):
    """Return each system's WER."""
    return {
        row["system"]: float(row["value"])
        for row in read_tsv(results_directory / "scores.tsv")
        if (row["set"], row["metric"]) == (set_name, "wer")
    }


def read_hypotheses(results_directory, system, set_name="test"):
    lines = (results_directory / system / f"decode/{set_name}.txt").read_text().splitlines()
    return {utterance_id: words for utterance_id, *words in map(str.split, lines)}


def read_ctm(directory, pattern="[dt]*[vtn].ctm"):
    """Return the sorted (recording, start, end, word) entries, by default of all three sets."""
    entries = []
    for path in directory.glob(pattern):
        for line in path.read_text().splitlines():
            recording, _, start, duration, word = line.split()
            entries.append((recording, float(start), float(start) + float(duration), word))
    return sorted(entries)
