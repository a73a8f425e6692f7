#!/bin/sh
# A model of a peripheral, for `mpirun --qemu-device`. Each read of its first register counts up by
# what was written to its second. Each node has a process of its own.
count=0 step=1
while read -r access offset bytes value; do
    case "$access $offset $bytes" in
        'read 0 4') echo $((count += step)) ;;
        'write 4 4') step=$value && echo ok ;;
        *) echo 'no such register' ;;
    esac
done
