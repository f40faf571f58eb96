# Joins the rows of every interface into one table. The fields of a line, separated by tabs:
#
#   INTERFACE SUITE NAME UNIT OURS BASELINE THEIRS TARGET RATIO
#
# scripts/bench adds the first two. Fields may be empty, or left off the end; a NAME alone is a note.
# UNIT is ns, s, B, or empty for a count. TARGET is the highest ratio, as in 1.15x, or without the x
# the highest OURS. RATIO is OURS / THEIRS unless it is given.
BEGIN { FS = "\t" }

function digits(number) { return sprintf(number < 9.95 && number != int(number) ? "%.1f" : "%.0f", number) }

function quantity(number, unit,    units, size) {
  if (unit == "s") return quantity(number * 1e9, "ns")
  split(unit == "ns" ? "ns us ms s" : unit == "B" ? "B kB MB GB" : unit ",k,M,G", units, "[ ,]")
  for (size = 1; number >= 999.5 && size < 4; size++) number /= 1000
  return digits(number) units[size]
}

function ratio_text(ratio) {
  if (ratio > 0 && ratio < 0.8) return "1/" digits(sprintf("%.4g", 1 / ratio) + 0)
  return (ratio < 9.995 ? sprintf("%.2f", ratio) : digits(ratio)) "x"
}

# Of the times that the baseline took in each interface's run.
function median(row,    sorted, count, column, at) {
  for (column = 1; column <= columns; column++) {
    if (!((row, column) in theirs)) continue
    for (at = ++count; at > 1 && sorted[at - 1] > theirs[row, column]; at--) sorted[at] = sorted[at - 1]
    sorted[at] = theirs[row, column]
  }
  return (sorted[int((count + 1) / 2)] + sorted[int(count / 2) + 1]) / 2
}

function print_line(name, baseline, time, cells, target,    line) {
  line = sprintf("%-" name_width "s %-" baseline_width "s %5s %s %s", name, baseline, time, cells, target)
  sub(/ +$/, "", line)
  print line
}

function cell(text, mark) { return sprintf("%13s%1s", text, mark) }

function print_row(row,    column, cells, target) {
  for (column = 1; column <= columns; column++) cells = cells cell(figures[row, column], (row, column) in misses ? "!" : "")
  if (targets[row] != "") target = sprintf("%5s %s", targets[row], row in missed ? "MISSED" : "met")
  print_line(names[row], baselines[row], baselines[row] == "" ? "" : quantity(median(row), units_of[row]), cells, target)
}

{
  if (!($1 in column_of)) titles[column_of[$1] = ++columns] = $1
  # A suite may use a name more than once.
  key = $2 FS $3 FS (++uses[$1, $2, $3])
  if (!(key in row_of)) row_of[key] = ++rows
  row = row_of[key]
  column = column_of[$1]
  suites[row] = $2
  names[row] = $3
  if (NF == 3) next

  units_of[row] = $4
  baselines[row] = $6
  if (length($3) > name_width) name_width = length($3)
  if (length($6) > baseline_width) baseline_width = length($6)
  ratio = $9 != "" ? $9 + 0 : $7 + 0 ? $5 / $7 : 0
  if ($6 != "") theirs[row, column] = $7 + 0
  figures[row, column] = sprintf("%s %6s", quantity($5 + 0, $4), $6 == "" ? "" : ratio_text(ratio))
  if ($8 == "") next

  targets[row] = $8 ~ /x$/ ? ratio_text($8 + 0) : quantity($8 + 0, $4)
  if (($8 ~ /x$/ ? ratio : $5 + 0) > $8 + 0) missed[row] = misses[row, column] = 1
}

END {
  name_width += 0
  baseline_width += 0
  for (column = 1; column <= columns; column++) {
    sub(/^c/, "C", titles[column])
    sub(/^r/, "R", titles[column])
    sub(/-/, " ", titles[column])
    header = header cell(titles[column], "")
  }
  print_line("call", "baseline", "", header, "at most")
  for (row = 1; row <= rows; row++) {
    if (suites[row] != suites[row - 1]) printf "\n[%s]\n", suites[row]
    if (row in units_of) print_row(row)
    else print names[row]
  }
  print "\nEach figure has its ratio to the baseline of the same run: 2.00x costs twice as much, 1/2 half. ! misses the target."
}
