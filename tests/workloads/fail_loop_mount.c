/* Makes an ext4 file system on a loop device answer every write with EIO. Usage: fail_loop_mount MOUNT_POINT */
#include <fcntl.h>
#include <linux/major.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)

int main(int argc, char **argv) {
    int folder = argc > 1 ? open(argv[1], O_RDONLY) : -1;
    struct stat status;
    /* A wrong path must not take down a real disk. */
    if (fstat(folder, &status) != 0 || major(status.st_dev) != LOOP_MAJOR) return 2;
    uint32_t flush_first = 0;
    return ioctl(folder, EXT4_IOC_SHUTDOWN, &flush_first) != 0;
}
