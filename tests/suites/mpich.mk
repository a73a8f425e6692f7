# Builds programs in one folder of MPICH's test suite, from what its Makefile.am says of them.
# Run in that folder, with TOP naming the suite's root and CC our mpicc.

AM_CPPFLAGS = -I$(TOP)/include -I$(TOP)/dtpools/include -I$(TOP)/dtpools
ifneq ($(findstring /threads/,$(CURDIR)),)
AM_CPPFLAGS += -DMTEST_USE_THREAD
UTILITIES = -lmtest_thread
else
UTILITIES = -lmtest_single
endif

include programs.mk

.SECONDEXPANSION:
$(PROGRAMS): %: $$(or $$($$*_SOURCES),$$*.c)
	$(CC) -O0 -w $(or $($*_CPPFLAGS),$(AM_CPPFLAGS)) $^ -o $@ \
		-L$(TOP) -Wl,--start-group -lmtest $(UTILITIES) -Wl,--end-group -lm -pthread 2>$@.log

programs.mk: Makefile.am
	grep -E '^\w+_(SOURCES|CPPFLAGS) *=' $< >$@ || true
