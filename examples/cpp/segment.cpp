// Builds an engine from the road example, saves it, loads it again, and segments a scene that it paints itself.
// Then it asks what Xavier's DLA makes of the network, and fits it.
//
//     segment examples/road/road.onnx FOLDER [SETTING VALUE]...

#include <tenon.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr size_t HEIGHT = 64, WIDTH = 128, PIXELS = HEIGHT * WIDTH;
enum Class { SKY, VERGE, ROAD, MARKING };
const char *const LABELS[] = {"sky", "verge", "road", "marking", "vehicle"};

struct Free {
    void operator()(char *it) const { tenon_string_free(it); }
    void operator()(tenon_error *it) const { tenon_error_free(it); }
    void operator()(tenon_options *it) const { tenon_options_free(it); }
    void operator()(tenon_network *it) const { tenon_network_free(it); }
    void operator()(tenon_builder *it) const { tenon_builder_free(it); }
    void operator()(tenon_engine *it) const { tenon_engine_free(it); }
    void operator()(tenon_context *it) const { tenon_context_free(it); }
};

template <typename T> using Owned = std::unique_ptr<T, Free>;

void check(tenon_error *status) {
    const Owned<tenon_error> error(status);
    if (error) throw std::runtime_error(tenon_error_message(error.get()));
}

// Calls a function whose last parameter receives a new object.
template <typename T, typename Function, typename... Arguments>
Owned<T> make(Function function, Arguments... arguments) {
    T *made;
    check(function(arguments..., &made));
    return Owned<T>(made);
}

void write_file(const std::string &path, const Owned<char> &json) {
    if (!(std::ofstream(path) << json.get() << std::endl)) throw std::runtime_error(path + " cannot be written");
    std::cout << "wrote " << path << '\n';
}

// A road that runs between fields to the horizon.
Class scene(size_t pixel) {
    const double near = (double(pixel / WIDTH) / HEIGHT - 0.4) / 0.6;
    const double aside = std::abs(double(pixel % WIDTH) / WIDTH - 0.5);
    if (near < 0) return SKY;
    if (aside >= 0.45 * near) return VERGE;
    return aside < 0.015 * near || aside > 0.42 * near ? MARKING : ROAD;
}

void segment(const tenon_engine *engine) {
    const float colours[][3] = {{105, 160, 230}, {80, 130, 60}, {65, 65, 70}, {235, 235, 230}};
    std::vector<float> image(3 * PIXELS);
    for (size_t i = 0; i < image.size(); ++i) image[i] = colours[scene(i % PIXELS)][i / PIXELS];

    const auto context = make<tenon_context>(tenon_context_new, engine);
    const size_t bytes = image.size() * sizeof(float);
    check(tenon_context_set_input(context.get(), "image", TENON_F32, nullptr, image.data(), bytes));
    check(tenon_context_run(context.get(), nullptr));
    tenon_port port;
    check(tenon_context_output(context.get(), 0, &port));
    std::vector<float> scores(5 * PIXELS);
    if (port.dtype != TENON_F32 || port.bytes != scores.size() * sizeof(float)) {
        throw std::runtime_error("this is not the road network");
    }
    check(tenon_context_read_output(context.get(), port.name, scores.data(), port.bytes, nullptr));

    size_t counts[5] = {}, right = 0;
    for (size_t pixel = 0; pixel < PIXELS; ++pixel) {
        size_t best = 0;
        for (size_t label = 1; label < 5; ++label) {
            if (scores[label * PIXELS + pixel] > scores[best * PIXELS + pixel]) best = label;
        }
        ++counts[best];
        right += best == size_t(scene(pixel));
    }
    for (size_t label = 0; label < 5; ++label) std::cout << LABELS[label] << ": " << counts[label] << " pixels\n";
    std::cout << "as painted: " << 100 * right / PIXELS << "%\n";
}

void explain_refusals(const tenon_network *network) {
    const auto builder = make<tenon_builder>(tenon_builder_new);
    check(tenon_builder_set(builder.get(), "device", "dla"));
    check(tenon_builder_set(builder.get(), "target", "xavier"));
    tenon_engine *built;
    Owned<tenon_error> error(tenon_engine_build(builder.get(), network, &built));
    const Owned<tenon_engine> engine(built);
    if (tenon_error_kind(error.get()) != TENON_ERROR_UNFIT) return check(error.release());
    for (size_t i = 0; const tenon_diagnostic *found = tenon_error_diagnostic(error.get(), i); ++i) {
        if (found->layer) std::cout << "refused: " << found->layer << ": " << found->message << '\n';
    }
}

void run(const std::vector<std::string> &arguments) {
    const std::string &model = arguments[0], &folder = arguments[1];
    std::cout << "tenon " << tenon_version() << '\n';

    const auto options = make<tenon_options>(tenon_options_new);
    const tenon_shape shape = {4, {1, 3, HEIGHT, WIDTH}};
    check(tenon_options_shape(options.get(), "image", &shape));
    const auto network = make<tenon_network>(tenon_network_load, model.c_str(), options.get());

    const auto builder = make<tenon_builder>(tenon_builder_new);
    for (size_t i = 2; i < arguments.size(); i += 2) {
        check(tenon_builder_set(builder.get(), arguments[i].c_str(), arguments[i + 1].c_str()));
    }
    const std::string saved = folder + "/road.engine", fitted = folder + "/road_dla.onnx";
    check(tenon_engine_save(make<tenon_engine>(tenon_engine_build, builder.get(), network.get()).get(), saved.c_str()));
    segment(make<tenon_engine>(tenon_engine_load, nullptr, saved.c_str()).get());

    explain_refusals(network.get());
    write_file(folder + "/check.json", make<char>(tenon_network_check, network.get(), "xavier", "fp16"));
    write_file(folder + "/fit.json",
               make<char>(tenon_network_fit, network.get(), "xavier", "fp16", nullptr, 0u, fitted.c_str()));
}

} // namespace

int main(int count, char **words) {
    if (count < 3 || count % 2 == 0) {
        std::cerr << "usage: segment road.onnx FOLDER [SETTING VALUE]...\n";
        return 2;
    }
    try {
        run({words + 1, words + count});
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
