"""The columns of a phone table: a float32 matrix with one row per aligned phone."""

START_FRAME_COLUMN = 0
END_FRAME_COLUMN = 1
PHONE_ID_COLUMN = 2
WORD_INDEX_COLUMN = 3  # The index in the transcript, or `NO_WORD`.
FIT_COLUMN = 4  # The phone's goodness of fit, on the scale of `PhoneAlignment.score`.
PHONE_TABLE_COLUMN_COUNT = 5
