# This recipe has never been built. It packs the tarball of `scripts/package --target armv7`,
# because no release of meta-ti that has the K2H has a Rust new enough.

SUMMARY = "MPI for clusters of TI K2H SoCs, over Hyperlink and Serial RapidIO"
LICENSE = "MIT | Apache-2.0"
LIC_FILES_CHKSUM = " \
    file://share/doc/k2mpi/LICENSE-MIT;md5=e44e4b8cf68df12852b7ab157ba2672a \
    file://share/doc/k2mpi/LICENSE-APACHE;md5=3b83ef96387f14655fc854ddc3c6bd57 \
"

COMPATIBLE_MACHINE = "k2hk"
PACKAGE_ARCH = "${MACHINE_ARCH}"

FILESEXTRAPATHS_prepend := "${K2MPI_DIST}:"
SRC_URI = "file://k2mpi-${PV}-armhf.tar.gz"
S = "${WORKDIR}/k2mpi-${PV}-armhf"

inherit systemd update-rc.d useradd

USERADD_PACKAGES = "${PN}"
GROUPADD_PARAM_${PN} = "--system k2mpi"
SYSTEMD_SERVICE_${PN} = "k2mpi.service"
INITSCRIPT_NAME = "k2mpi"
INITSCRIPT_PARAMS = "start 90 2 3 4 5 ."

do_configure[noexec] = "1"
do_compile[noexec] = "1"

do_install() {
    install -d ${D}/opt/k2mpi
    cp -R -P --preserve=mode ${S}/bin ${S}/etc ${S}/include ${S}/lib ${S}/share ${D}/opt/k2mpi

    from=${S}/share/k2mpi/system
    install -D -m 644 $from/60-k2mpi.rules ${D}${sysconfdir}/udev/rules.d/60-k2mpi.rules
    install -D -m 644 $from/k2mpi.service ${D}${systemd_system_unitdir}/k2mpi.service
    install -D -m 755 $from/k2mpi.init ${D}${sysconfdir}/init.d/k2mpi
}

FILES_${PN} += "/opt/k2mpi"
CONFFILES_${PN} = "/opt/k2mpi/etc/openmpi-mca-params.conf"
RDEPENDS_${PN} = "udev"
RRECOMMENDS_${PN} = "binutils cmem-mod uio-module-drv"

# The tree is whole, so that mpicc works on the board, and was linked and stripped elsewhere.
INSANE_SKIP_${PN} = "already-stripped dev-so ldflags libdir"
INHIBIT_PACKAGE_DEBUG_SPLIT = "1"
INHIBIT_PACKAGE_STRIP = "1"
