# Builds programs in one folder of MPICH's test suite, from what its Makefile.am says of them.
# Run in that folder, with TOP naming the suite's root and CC, CXX and FC our wrappers.

AM_CPPFLAGS = -I$(TOP)/include -I$(TOP)/dtpools/include -I$(TOP)/dtpools -DHAVE_MPI_INTEGER16 \
	-DMPIO_USES_MPI_REQUEST
ifneq ($(findstring /threads/,$(CURDIR)),)
AM_CPPFLAGS += -DMTEST_USE_THREAD
UTILITIES = -lmtest_thread
else
UTILITIES = -lmtest_single
endif

SUFFIX = c
COMPILE = $(CC)
ifneq ($(findstring /cxx/,$(CURDIR:$(TOP)/%=/%)),)
SUFFIX = cxx
COMPILE = $(CXX) -DHAVE_FORTRAN_BINDING -DHAVE_MPI_IO
UTILITIES += -lmtest_cxx
endif
FORTRAN = $(filter f77 f90 f08,$(subst /, ,$(CURDIR:$(TOP)/%=%)))
ifneq ($(FORTRAN),)
SUFFIX = $(if $(FORTRAN:f77=),f90,f)
# Programs define modules of the same names, so each has a folder for them.
COMPILE = mkdir -p $@.modules && $(FC) -J$@.modules -I../attr -fcray-pointer
UTILITIES += -lmtest_$(FORTRAN)
endif

include programs.mk

# Its logical operations on floating-point types are an extension of MPICH's.
oplxor_CPPFLAGS = $(AM_CPPFLAGS) -DUSE_STRICT_MPI

# These keep datatypes in arrays of int, which only MPICH's own ABI allows.
nonblocking2_SOURCES = portable_nonblocking2.c
nonblocking3_SOURCES = portable_nonblocking3.c
# Only there are a null message and a null request the same, as these assume.
$(foreach test,isendrecv sendrecv sendrecv_huge, \
	$(eval mt_improbe_$(test)_SOURCES = mt_pt2pt_common.c portable_mt_probe_impl.c))
portable_%.c: %.c
	sed -E -e 's/int (\*(send|recv)types)/MPI_Datatype \1/' \
		-e 's/(message != MPI_)REQUEST_NULL/\1MESSAGE_NULL/' $< >$@

.SECONDEXPANSION:
$(PROGRAMS): %: $$(or $$($$*_SOURCES),$$*.$(SUFFIX))
	$(COMPILE) -O0 -w $(or $($*_CPPFLAGS),$(AM_CPPFLAGS)) $^ -o $@ \
		-L$(TOP) -Wl,--start-group -lmtest $(UTILITIES) -Wl,--end-group -lm -pthread 2>$@.log

programs.mk: Makefile.am
	grep -E '^\w+_(SOURCES|CPPFLAGS) *=' $< >$@ || true
