# Draws the files of collectives.awk as collectives.svg: a row for each call, and a column for each of
# `fabrics`.
calls = "bcast reduce allreduce reduce_scatter allgather"
set terminal svg size 400 * words(fabrics), 1200 font "sans-serif,12" background "white" noenhanced
set output "collectives.svg"
set multiplot layout words(calls), words(fabrics)
set logscale xy
set xrange [8:2**24]
set yrange [1:*]
set xtics ("8 B" 8, "256 B" 2**8, "8 KiB" 2**13, "256 KiB" 2**18, "8 MiB" 2**23)
set ytics ("1 us" 1, "100 us" 1e2, "10 ms" 1e4, "1 s" 1e6)
set ylabel "modelled time"
set border 3
set tics nomirror
set key top left reverse Left samplen 2
do for [call in calls] {
    do for [fabric in fabrics] {
        set title call . " on " . fabric
        plot fabric . "-" . call . ".txt" \
                using 1:3:4 with filledcurves linecolor "#cbd5e0" title "forced, best to worst", \
            "" using 1:2 with lines linewidth 2 linecolor "#2b6cb0" title "default", \
            "" using 1:5 with lines dashtype 2 linecolor "black" title "bound"
        unset key
    }
}
unset multiplot
