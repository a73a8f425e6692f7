# Reads the samples of scripts/collectives, and prints the default's worst ratio to the best forced
# algorithm. For the plot it writes FABRIC-CALL.txt, with lines of: bytes, then in microseconds the
# default, the best and the worst that can be forced, and the bound.

BEGIN {
    TARGET = 1.05
    # A core's microseconds for each byte that it sends or receives, and for each that it reduces, by
    # the default costs.
    PASS = 1 / 1244
    REDUCE = 1 / 755
    print "| Fabric | Call | Default over the best, at worst | At bytes | Default over the bound, at the longest |"
    print "|---|---|--:|--:|--:|"
}

# The time of the busiest link, or of the cores if they shared equally the work that must be done.
function bound(bytes,    crossings, work) {
    crossings = (nodes - 1) * (call == "allreduce" ? 2 : 1)
    work = (2 * crossings * PASS + (call ~ /reduce/ ? (ranks - 1) * REDUCE : 0)) / ranks
    return bytes * (load / rate > work ? load / rate : work)
}

function end_size() {
    if (!size)
        return
    print size, chosen, best, worst, bound(size) >(fabric "-" call ".txt")
    if (chosen / best > ratio) {
        ratio = chosen / best
        at = size
    }
    over_bound = chosen / bound(size)
    size = 0
}

function end_call() {
    end_size()
    if (ratio)
        printf "| `%s` | %s | %.3f | %d | %.2f |\n", fabric, call, ratio, at, over_bound
    misses += ratio > TARGET
    ratio = 0
}

$1 == "bound" {
    end_call()
    nodes = $2; ranks = $3; rate = $4; load = $5
    next
}

{ time = $5 * 1e6 }

$4 == "default" {
    end_size()
    fabric = $1; call = $2; size = $3; chosen = time; best = worst = 0
    next
}

{
    if (!best || time < best)
        best = time
    if (time > worst)
        worst = time
}

END {
    end_call()
    if (misses)
        print misses " calls are over " TARGET " times the best"
    exit misses > 0
}
