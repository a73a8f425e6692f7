# Draws ratios.txt as ratios.svg.
set terminal svg size 720,1080 font "sans-serif,13" background "white"
set output "ratios.svg"
set xlabel "k2mpi's time, as a share of the faster of Open MPI's and MPICH's"
set xrange [0:1.1<*]
set yrange [*:*] reverse
set offsets 0, 0, 0.6, 0.6
set border 3
set tics nomirror
set ytics scale 0
set style fill solid noborder
set arrow from 1, graph 0 to 1, graph 1 nohead dashtype 2
unset key
plot "ratios.txt" using ($2 / 2):0:($2 / 2):(0.35):ytic(1) with boxxyerror linecolor "#2b6cb0", \
     "" using 2:0:(sprintf("%.2f", $2)) with labels left offset 0.5, 0
