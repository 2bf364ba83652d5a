// Describes a kernel to Python from its C++ type, and calls it with packed arguments.
#pragma once

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace emulator {

// NumPy's kind letter, or 'v' for void and 's' for a struct or a vector type.
template <class T> constexpr char kind_of = __is_class(T) || __is_union(T) ? 's' : 'i';
template <> constexpr char kind_of<void> = 'v';
template <> constexpr char kind_of<bool> = 'b';
template <> constexpr char kind_of<float> = 'f';
template <> constexpr char kind_of<double> = 'f';
template <> constexpr char kind_of<unsigned char> = 'u';
template <> constexpr char kind_of<unsigned short> = 'u';
template <> constexpr char kind_of<unsigned> = 'u';
template <> constexpr char kind_of<unsigned long> = 'u';
template <> constexpr char kind_of<unsigned long long> = 'u';
template <class T> constexpr char kind_of<volatile T> = kind_of<T>;

template <class T> constexpr int bytes_of = sizeof(T);
template <> constexpr int bytes_of<void> = 1;

struct Parameter { int kind, bytes, pointer, writable; };
template <class T> constexpr Parameter parameter = {kind_of<T>, bytes_of<T>, false, false};
template <class T> constexpr Parameter parameter<T*> = {kind_of<T>, bytes_of<T>, true, true};
template <class T> constexpr Parameter parameter<const T*> = {kind_of<T>, bytes_of<T>, true, false};

struct Export {
    void (*entry)(const Bits*);
    const Parameter* parameters;
    long parameter_count, max_threads;
    char *image_begin, *image_end;
};

template <auto kernel> struct Kernel;
template <class... Parameters, void (*kernel)(Parameters...)>
struct Kernel<kernel> {
    template <int... index>
    EMULATOR_UNCHECKED static void call(const Bits* arguments) {
        kernel(*(const Parameters*)(arguments + index)...);
    }

    static constexpr Parameter parameters[] = {parameter<Parameters>..., {}};

    static constexpr Export describe(long max_threads = 1024, long = 0) {
        constexpr int count = sizeof...(Parameters);
        return {call<__integer_pack(count)...>, parameters, count, max_threads, __ehdr_start, _end};
    }
};

}  // namespace emulator

#define EMULATOR_EXPORT(name, ...)                                                            \
    extern "C" __attribute__((visibility("default"))) const emulator::Export export_##name = \
        emulator::Kernel<name>::describe(__VA_ARGS__);
