# A CSV, TSV, xlsx or Parquet file.
name: table
path: null
target: null       # the column to predict
features: null     # the columns to use; null: all that look usable
categorical: null  # columns to treat as categories although they hold numbers
header: null       # whether the first row names the columns; null: tell from the file
decimal: null      # point or comma; null: tell from the file
encoding: null     # such as cp1251; null: tell from the file
sheet: null        # of a workbook; null: the first that has the target
standardize: true
whiten: true
val: 0.15
test: 0.15
