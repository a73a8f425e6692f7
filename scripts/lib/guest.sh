# shellcheck shell=bash
# Linux for the QEMU tests. Source common.sh first.

# Puts Debian's ARM kernel in $cache/guest/vmlinuz, and busybox and some modules in $cache/guest/root.
need_guest_linux() {
    local guest=${cache:?}/guest
    [[ -d $guest ]] && return
    say "Fetching Debian's ARM kernel"
    rm -rf "$guest.new"
    mkdir -p "$guest.new"/{root/{bin,modules},work}
    (cd "$guest.new/work" && fetch_guest_packages && build_uio_driver && gather_guest)
    [[ -e $guest.new/vmlinuz ]] || die "cannot prepare the Linux guest in $guest.new"
    rm -r "$guest.new/work"
    mv "$guest.new" "$guest"
}

# Unpacks the packages into ./files. apt gets a state of its own, so the system needs no armhf.
fetch_guest_packages() {
    mkdir -p lists/partial cache/archives/partial && touch status
    cat >apt.conf <<END
Dir::State::lists "$PWD/lists"; Dir::State::status "$PWD/status"; Dir::Cache "$PWD/cache";
APT::Architectures { "$(dpkg --print-architecture)"; "armhf"; }; APT::Sandbox::User "$(id -un)";
END
    timeout 300 apt-get -c apt.conf -qq update
    local release series package
    release=$(apt-cache -c apt.conf depends linux-image-armmp-lpae:armhf |
        sed -n 's/.*Depends: linux-image-\(.*\)-armmp-lpae.*/\1/p')
    series=$(cut -d. -f1,2 <<<"$release")
    timeout 900 apt-get -c apt.conf -qq download busybox-static:armhf \
        linux-{image,headers}-"$release"-armmp-lpae:armhf "linux-headers-$release-common" \
        linux-{kbuild,source}-"$series" || return
    for package in *.deb; do
        dpkg -x "$package" files || return
    done
}

# Debian does not build the UIO driver for device-tree nodes.
build_uio_driver() {
    local headers
    headers=$(echo "$PWD"/files/usr/src/linux-headers-*-armmp-lpae)
    mkdir uio
    tar -xf files/usr/src/linux-source-*.tar.xz -C uio --strip-components=3 --occurrence=1 \
        --wildcards '*/drivers/uio/uio_pdrv_genirq.c' || return
    sed -i "s#include /usr/src#include $PWD/files/usr/src#" "$headers/Makefile"
    # The host's modpost cannot read an ARM module's table of devices.
    sed -i /MODULE_DEVICE_TABLE/d uio/uio_pdrv_genirq.c
    echo 'obj-m := uio_pdrv_genirq.o' >uio/Makefile
    make -s -C "$headers" M="$PWD/uio" ARCH=arm CROSS_COMPILE=arm-linux-gnueabihf- modules
}

gather_guest() {
    local module
    for module in uio uio_pdrv_genirq virtio_mmio failover net_failover virtio_net; do
        find . -name "$module.ko" -exec cp {} ../root/modules \;
    done
    cp files/bin/busybox ../root/bin && cp files/boot/vmlinuz-* ../vmlinuz
}
