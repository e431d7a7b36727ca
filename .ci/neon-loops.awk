# Reads objdump's listing. Each tile must have a loop of two whole outer products in fused
# multiply-adds, which never touches the stack.

function conclude() {
  if (tile == "") return
  tiles++
  if (!is_clean) { print tile " has no loop of " 2 * sums " multiply-adds without spills"; failed = 1 }
}

/>:$/ {
  conclude()
  tile = ""
  if (match($0, /gemm_f(32|64)::.*tile_[0-9]+x[0-9]/)) {
    tile = substr($0, RSTART, RLENGTH)
    count = split(tile, parts, /[_x]/)
    sums = parts[count - 1] * parts[count]
    is_clean = fused = spills = 0
    delete fused_at
  }
  next
}

tile != "" {
  address = substr($1, 1, length($1) - 1)
  fused_at[address] = fused
  spills_at[address] = spills
  fused += $2 == "fmla"
  spills += /\[(sp|x29)/
  # A branch's target comes before the symbol that objdump adds. One already seen starts a loop.
  start = $2 ~ /^b\./ ? $3 : $2 ~ /^cbn?z/ ? $4 : ""
  if (start in fused_at && fused - fused_at[start] == 2 * sums && spills == spills_at[start]) is_clean = 1
}

END {
  conclude()
  print tiles + 0 " tiles read"
  exit failed || tiles == 0
}
