# Turns lines of "LIBRARY CASE FIGURE" into a table of medians. With is_race set, it also gives the
# mean of the first rows, and writes ratios.txt to plot.

{
    if (!($2 in known)) {
        known[$2] = 1
        cases[++case_count] = $2
    }
    # An insertion keeps each list of samples sorted.
    for (i = ++count[$1, $2]; i > 1 && samples[$1, $2, i - 1] > $3 + 0; i--)
        samples[$1, $2, i] = samples[$1, $2, i - 1]
    samples[$1, $2, i] = $3 + 0
}

function median(library, name,    n) {
    n = count[library, name]
    return (samples[library, name, int((n + 1) / 2)] + samples[library, name, int(n / 2) + 1]) / 2
}

function shown(time) {
    return time ? sprintf(time < 100 ? "%.3g" : "%.0f", time) : ""
}

END {
    print "| Case, in us | k2mpi | Open MPI | MPICH | Floor | k2mpi / best peer |"
    print "|---|--:|--:|--:|--:|--:|"
    for (c = 1; c <= case_count; c++) {
        name = cases[c]
        ours = median("k2mpi", name)
        openmpi = median("openmpi", name)
        mpich = median("mpich", name)
        best = openmpi < mpich ? openmpi : mpich
        printf "| %s | %s | %s | %s | %s | %.2f |\n", name, shown(ours), shown(openmpi), shown(mpich),
            shown(median("floor", name)), ours / best
        if (is_race && name !~ /^(resident|waiting)/)
            print name, ours / best > "ratios.txt"
        if (c <= 13) {
            logs += log(ours / best)
            messaging_cases++
        }
        if (name ~ /^match/)
            matching_log = log(ours / best)
    }
    if (!is_race)
        exit
    printf "\nGeometric mean of the ratios, from the first row to the crowded allreduce: %.2f\n",
        exp(logs / messaging_cases)
    printf "Without the matching case: %.2f\n", exp((logs - matching_log) / (messaging_cases - 1))
}
