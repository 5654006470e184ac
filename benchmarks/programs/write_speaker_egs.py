"""Compress the store `features`, and write the valid chunks of the file `ranges`."""

from senone.egs.ranges import read_ranges, select_valid_chunks
from senone.formats import FrameStore, open_frame_writer


def main() -> None:
    features = FrameStore("features")
    with open_frame_writer("egs.speech", features.column_count, "compressed") as write_matrix:
        for utterance_id, frames in features.items():
            write_matrix(utterance_id, frames)
    ranges, _ = select_valid_chunks(read_ranges(["ranges"]), FrameStore("egs.speech"), seed=0)
    ranges.save("egs.rows")


if __name__ == "__main__":
    main()
