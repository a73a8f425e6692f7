# Turns the SRIO routes that `k2mpi topo walk` prints into a SimGrid platform. Each direction of a cable
# is a link of `rate` bytes a second. The fabric must have no parallel cables.
$4 == "srio:" {
    hosts[$1]
    route = ""
    for (i = 7; i < 7 + $5; i++) {
        link = $i "_" $(i + 1)
        links[link]
        route = route "<link_ctn id='" link "'/>"
    }
    routes = routes "<route src='" $1 "' dst='" $3 "' symmetrical='NO'>" route "</route>\n"
}

END {
    print "<?xml version='1.0'?>"
    print "<!DOCTYPE platform SYSTEM 'https://simgrid.org/simgrid.dtd'>"
    print "<platform version='4.1'><zone id='fabric' routing='Full'>"
    for (host in hosts) print "<host id='" host "' speed='1Gf'/>"
    for (link in links) print "<link id='" link "' bandwidth='" rate "Bps' latency='0s'/>"
    print routes "</zone></platform>"
}
