# A CSV, TSV, xlsx or Parquet file. Where a key is null, the file itself decides.
name: table
path: null
target: null          # the column to predict
positive: null        # which of its two classes is the positive one
features: null        # the columns to use; null: all that look usable
exclude: null         # columns to leave out
categorical: null     # columns of categories, although they hold numbers or dates
numeric: null         # columns of amounts or dates, whatever they look like
missing: fill         # or drop the rows that have a gap
missing_values: null  # more spellings of a gap, such as [-200]
max_categories: null  # of one column, past which they are pooled; null: what trains in seconds
match_case: null      # whether Aa and AA are two categories
date_format: null     # such as %d/%m/%Y
totals: null          # whether the last row holds totals, and so is left out
group: null           # the column of ids whose rows stay in one split; false: none
time: null            # the column by which the latest rows are held out; false: none
header: null          # whether the first row names the columns
label_rows: null      # how many rows under the header hold labels, such as units
separator: null       # a character, or tab, space, comma or semicolon
decimal: null         # point or comma
encoding: null        # such as cp1251
sheet: null           # of a workbook; null: the first visible one that has the target
standardize: auto  # the inputs; and the target, unless your own module predicts it
whiten: true
val: 0.15
test: 0.15
test_seed: 0          # picks the test rows, which dataset.seed leaves alone; null: dataset.seed does
