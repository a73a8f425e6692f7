// The MPI:: classes, in C++98 and later. Two ranks.
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define THROWS(error_class, call) \
    try { \
        call; \
        assert(!"it threw nothing"); \
    } catch (const MPI::Exception &exception) { \
        assert(exception.Get_error_class() == (error_class)); \
    }

static MPI::Intracomm world = MPI::COMM_WORLD;
static int rank, other;

static void messages()
{
    int in[2] = {-1, -1};
    MPI::Status status, statuses[2];
    MPI::Prequest requests[2] = {world.Recv_init(in, 2, MPI::INT, MPI::ANY_SOURCE, MPI::ANY_TAG),
                                 world.Send_init(&rank, 1, MPI::INT, other, 7)};
    MPI::Prequest::Startall(2, requests);
    MPI::Request::Waitall(2, requests, statuses);
    assert(in[0] == other && statuses[0].Get_source() == other && statuses[0].Get_tag() == 7);
    assert(statuses[0].Get_count(MPI::INT) == 1);
    requests[0].Free();
    requests[1].Free();
    assert(requests[0] == MPI::REQUEST_NULL && MPI_REQUEST_NULL == requests[1]);

    MPI::Request unmatched = world.Irecv(in, 1, MPI::INT, other, 8);
    assert(!unmatched.Test());
    unmatched.Cancel();
    assert(MPI::Request::Waitany(1, &unmatched, status) == 0 && status.Is_cancelled());

    char packed[16];
    int end = 0, position = 0;
    MPI::INT.Pack(&other, 1, packed, sizeof packed, end, world);
    MPI::INT.Unpack(packed, end, in + 1, 1, position, world);
    assert(in[1] == other && position == end);
}

static void topologies()
{
    int dims[2] = {2, 1}, coords[2];
    bool periods[2] = {false, true}, found[2] = {true, false};
    MPI::Cartcomm cart = world.Create_cart(2, dims, periods, false);
    cart.Get_topo(2, dims, found, coords);
    assert(!found[0] && found[1] && coords[0] == rank && cart.Sub(periods).Get_size() == 1);
    MPI::Comm &base = cart, &clone = base.Clone();
    assert(dynamic_cast<MPI::Cartcomm &>(clone).Get_dim() == 2);
    clone.Free();
    assert(clone == MPI::COMM_NULL);
    delete &clone;

    int in, out;
    bool weighted = true;
    world.Dist_graph_create_adjacent(1, &other, 1, &other, MPI::INFO_NULL, false)
        .Get_dist_neighbors_count(in, out, weighted);
    assert(in == 1 && out == 1 && !weighted);
}

struct Counting : MPI::Intracomm {
    mutable int barriers;
    Counting() : MPI::Intracomm(MPI_COMM_WORLD), barriers(0) {}
    void Barrier() const { barriers++; }
};

static void overriding()
{
    Counting counting;
    static_cast<MPI::Comm &>(counting).Barrier();
    assert(counting.barriers == 1);
}

static void throw_own(MPI::Comm &comm, int *code, ...)
{
    throw comm.Get_size() * 100 + *code;
}

static void exceptions()
{
    world.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    MPI::Intracomm copy = world.Dup();
    MPI::Errhandler inherited = copy.Get_errhandler();
    assert(inherited == MPI::ERRORS_THROW_EXCEPTIONS);
    inherited.Free();
    THROWS(MPI::ERR_RANK, copy.Send(0, 0, MPI::INT, 2, 0))
    THROWS(MPI::ERR_COUNT, MPI::INT.Create_contiguous(-1))

    // A failed C call returns its code, and leaves nothing for a later call to throw.
    assert(MPI_Send(0, 0, MPI_INT, 2, 0, copy) == MPI_ERR_RANK);
    copy.Set_errhandler(MPI::ERRORS_RETURN);
    copy.Send(0, 0, MPI::INT, 2, 0);

    copy.Set_errhandler(MPI::Comm::Create_errhandler(throw_own));
    try {
        copy.Send(0, 0, MPI::INT, 2, 0);
        assert(!"it threw nothing");
    } catch (int thrown) {
        assert(thrown == 200 + MPI::ERR_RANK);
    }
}

static int copy_next(const MPI::Comm &comm, int, void *state, void *in, void *out, bool &flag)
{
    assert(dynamic_cast<const MPI::Intercomm *>(&comm) && state == &rank);
    *static_cast<char **>(out) = static_cast<char *>(in) + 1;
    flag = true;
    return MPI::SUCCESS;
}

static int fail_to_delete(MPI::Comm &, int, void *, void *)
{
    world.Send(0, 0, MPI::INT, 0, -5);
    return MPI::SUCCESS;
}

static void attributes()
{
    const char *text = "ab", *found = 0;
    MPI::Intercomm inter = MPI::COMM_SELF.Create_intercomm(0, world, other, 0);
    inter.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    int key = MPI::Comm::Create_keyval(copy_next, fail_to_delete, &rank);
    inter.Set_attr(key, text);
    assert(inter.Dup().Get_attr(key, &found) && *found == 'b');
    THROWS(MPI::ERR_TAG, inter.Delete_attr(key))

    MPI::Datatype type = MPI::INT.Dup();
    key = MPI::Datatype::Create_keyval(MPI::Datatype::DUP_FN, MPI_TYPE_NULL_DELETE_FN, 0);
    type.Set_attr(key, text);
    assert(type.Dup().Get_attr(key, &found) && found == text);
}

template <int N> void add(const void *in, void *inout, int length, const MPI::Datatype &type)
{
    assert(length == 1 && type == MPI::INT);
    *static_cast<int *>(inout) += *static_cast<const int *>(in) + N;
}

// Makes an operation of each of add<1> to add<N>, and checks that each calls its own.
template <int N> void operations()
{
    int sum = 0;
    MPI::Op op;
    op.Init(add<N>, true);
    operations<N - 1>();
    world.Allreduce(&rank, &sum, 1, MPI::INT, op);
    assert(sum == 1 + N);
    op.Free();
}
template <> void operations<0>() {}

static void too_many_operations()
{
    try {
        MPI::Op().Init(add<0>, true);
        assert(!"it threw nothing");
    } catch (const MPI::Exception &exception) {
        assert(strstr(exception.Get_error_string(), "over 128 different functions"));
    }
}

static int query(void *, MPI::Status &status)
{
    status.Set_elements(MPI::INT, 3);
    return MPI::SUCCESS;
}

static int release(void *state) { return *static_cast<int *>(state) = MPI::SUCCESS; }
static int cancel(void *, bool complete) { return complete ? MPI::SUCCESS : MPI::ERR_PENDING; }

static void generalised_requests()
{
    int is_held = 1;
    MPI::Status status;
    MPI::Grequest request = MPI::Grequest::Start(query, release, cancel, &is_held);
    THROWS(MPI::ERR_PENDING, request.Cancel())
    request.Complete();
    request.Wait(status);
    assert(status.Get_count(MPI::INT) == 3 && !is_held);
}

static void windows()
{
    int cell = -1;
    MPI::Win win = MPI::Win::Create(&cell, sizeof cell, 1, MPI::INFO_NULL, world);
    win.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    win.Fence(0);
    win.Put(&rank, 1, MPI::INT, other, 0, 1, MPI::INT);
    THROWS(MPI::ERR_RANK, win.Put(&rank, 1, MPI::INT, 2, 0, 1, MPI::INT))
    win.Fence(0);
    assert(cell == other);
    win.Free();
}

static void one_byte(const MPI::Datatype &, MPI::Aint &extent, void *) { extent = 1; }

static void narrow(void *user, MPI::Datatype &, int count, void *file, MPI::Offset position, void *)
{
    for (int i = 0; i < count; i++)
        static_cast<char *>(file)[i] = static_cast<char>(static_cast<int *>(user)[position + i]);
}

static void files()
{
    const int letters[2] = {'x', 'y'};
    MPI::FILE_NULL.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    THROWS(MPI::ERR_NO_SUCH_FILE, MPI::File::Open(world, "absent", MPI::MODE_RDONLY, MPI::INFO_NULL))
    MPI::Register_datarep("narrow", 0, narrow, one_byte, 0);
    MPI::File file = MPI::File::Open(world, "letters", MPI::MODE_CREATE | MPI::MODE_RDWR, MPI::INFO_NULL);
    file.Set_view(0, MPI::INT, MPI::INT, "narrow", MPI::INFO_NULL);
    file.Seek(rank, MPI::SEEK_SET);
    file.Write_all(letters + rank, 1, MPI::INT);
    file.Close();
    world.Barrier();

    FILE *stream = fopen("letters", "r");
    assert(fseek(stream, -1, SEEK_END) == 0 && getc(stream) == 'y');
    assert(fseek(stream, 0, SEEK_SET) == 0 && getc(stream) == 'x');
    fclose(stream);
}

static void spawning(const char *program)
{
    const char *argument[] = {"c", 0}, **arguments[] = {argument};
    const int one = 1;
    char letter = 0;
    MPI::Intercomm child = world.Spawn_multiple(1, &program, arguments, &one, &MPI::INFO_NULL, 0);
    child.Bcast(&letter, 1, MPI::CHAR, 0);
    assert(letter == 'c');
    child.Disconnect();
}

int main(int argc, char **argv)
{
    MPI::Init(argc, argv);
    MPI::Intercomm parent = MPI::Comm::Get_parent();
    if (parent != MPI::COMM_NULL) {
        parent.Bcast(argv[1], 1, MPI::CHAR, MPI::ROOT);
        parent.Disconnect();
    } else {
        rank = world.Get_rank();
        other = 1 - rank;
        messages();
        topologies();
        overriding();
        exceptions();
        attributes();
        operations<128>();
        too_many_operations();
        generalised_requests();
        windows();
        files();
        // Under an emulator, the program cannot start itself.
        if (argc == 1)
            spawning(argv[0]);
        puts("ok");
    }
    MPI::Finalize();
}
