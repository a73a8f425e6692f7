/* Memory that no board could have is refused by MPIX_Dsp_register. */
#include <sys/mman.h>

#include "offload.h"

enum { BYTES = 64 << 10 };
#define DDR 0x808000000

int main(void)
{
    init();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    char *pages = mmap(NULL, 3 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 2 * BYTES, BYTES, PROT_NONE);
    REFUSED(MPIX_Dsp_register(pages, 3 * BYTES, DDR), MPI_ERR_BUFFER, "not all mapped for writing");
    REFUSED(MPIX_Dsp_register(pages, BYTES, 0x0C5E0080), MPI_ERR_BUFFER, "reach the boot monitor");
    OK(MPIX_Dsp_register(pages, BYTES, DDR));
    REFUSED(MPIX_Dsp_register(pages + BYTES, BYTES, DDR + 128), MPI_ERR_BUFFER,
            "where other registered memory is");
    OK(run("fill", 1, pages, BYTES, 3));
    EXPECT(has_pattern((uint32_t *)pages, BYTES, 3));
    return finish("passed");
}
