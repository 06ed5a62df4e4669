// Asks stable-diffusion.cpp what it makes of a file, and reads no weights. See docs/development.md.
//
//     probe FILE PREFIX [LORA]
//
// PREFIX is what the flag that takes FILE puts before its names. Each line of the answer is one of:
//     built NAME SIZE...    a tensor of the model that it builds
//     read NAME SIZE...     a tensor of the file, under the name that it gives it
//     lora KEY NAME         the name that it gives a key of the LoRA

#include <iostream>

#include "model/diffusion/anima.hpp"
#include "model/diffusion/boogu.hpp"
#include "model/diffusion/ernie_image.hpp"
#include "model/diffusion/flux.hpp"
#include "model/diffusion/hidream_o1.hpp"
#include "model/diffusion/hunyuan.hpp"
#include "model/diffusion/ideogram4.hpp"
#include "model/diffusion/krea2.hpp"
#include "model/diffusion/lens.hpp"
#include "model/diffusion/lingbot_video.hpp"
#include "model/diffusion/ltxv.hpp"
#include "model/diffusion/mage_flow.hpp"
#include "model/diffusion/minimax_h3.hpp"
#include "model/diffusion/minit2i.hpp"
#include "model/diffusion/mmdit.hpp"
#include "model/diffusion/pid.hpp"
#include "model/diffusion/qwen_image.hpp"
#include "model/diffusion/unet.hpp"
#include "model/diffusion/wan.hpp"
#include "model/diffusion/z_image.hpp"
#include "model/upscaler/esrgan.hpp"
#include "name_conversion.h"

// A runner wants a backend, and uses it only to compute.
static const auto cpu = reinterpret_cast<ggml_backend_t>(1);

static DiffusionModelRunner* runner(SDVersion v, String2TensorStorage& file) {
    const std::string at = "model.diffusion_model";
    if (sd_version_is_sd3(v)) return new MMDiTRunner(cpu, file, at);
    if (sd_version_is_pid(v)) return new Pid::PiDRunner(cpu, file, at + ".net");
    if (sd_version_is_ideogram4(v)) return new Ideogram4::Ideogram4Runner(cpu, file, at);
    if (sd_version_is_krea2(v)) return new Krea2::Krea2Runner(cpu, file, at);
    if (sd_version_is_flux(v) || sd_version_is_flux2(v) || sd_version_is_sefi_image(v) || sd_version_is_longcat(v))
        return new Flux::FluxRunner(cpu, file, at, v);
    if (sd_version_is_ltxav(v)) return new LTXV::LTXAVRunner(cpu, file, at);
    if (sd_version_is_minimax_h3(v)) return new MiniMaxH3::MiniMaxH3Runner(cpu, file, at);
    if (sd_version_is_hunyuan_video(v)) return new Hunyuan::HunyuanVideoRunner(cpu, file, at, v);
    if (sd_version_is_wan(v)) return new WAN::WanRunner(cpu, file, at, v);
    if (sd_version_is_lingbot_video(v)) return new LingBotVideo::LingBotVideoRunner(cpu, file, at);
    if (sd_version_is_qwen_image(v)) return new Qwen::QwenImageRunner(cpu, file, at, v);
    if (sd_version_is_mage_flow(v)) return new MageFlow::MageFlowRunner(cpu, file, at);
    if (v == VERSION_HIDREAM_O1) return new HiDreamO1::HiDreamO1Runner(cpu, file, "model");
    if (sd_version_is_minit2i(v)) return new MiniT2I::MiniT2IRunner(cpu, file, at + ".model.net");
    if (sd_version_is_anima(v)) return new Anima::AnimaRunner(cpu, file, at);
    if (sd_version_is_z_image(v)) return new ZImage::ZImageRunner(cpu, file, at, v);
    if (sd_version_is_boogu_image(v)) return new Boogu::BooguImageRunner(cpu, file, at, v);
    if (sd_version_is_ernie_image(v)) return new ErnieImage::ErnieImageRunner(cpu, file, at);
    if (sd_version_is_lens(v)) return new Lens::LensRunner(cpu, file, at);
    return v == VERSION_COUNT ? nullptr : new UNetModelRunner(cpu, file, at, v);
}

static void say(const char* what, const std::string& name, const int64_t* sizes) {
    std::cout << what << ' ' << name;
    for (int axis = GGML_MAX_DIMS - 1; axis >= 0; axis--) std::cout << ' ' << sizes[axis];
    std::cout << '\n';
}

int main(int count, char** words) {
    ModelLoader loader;
    if (count < 3 || !loader.init_from_file(words[1], words[2])) return 2;
    auto& file = loader.get_tensor_storage_map();
    std::map<std::string, ggml_tensor*> built;
    if (file.find("conv_first.weight") != file.end()) {
        (new ESRGAN(cpu, file))->get_param_tensors(built);
    } else {
        loader.convert_tensors_name();
        if (auto model = runner(loader.get_sd_version(), file)) model->get_param_tensors(built);
    }
    for (auto& [name, tensor] : built) say("built", name, tensor->ne);
    for (auto& [name, tensor] : file) say("read", name, tensor.ne);

    ModelLoader lora;
    if (count > 3 && !lora.init_from_file(words[3])) return 2;
    const SDVersion version = loader.get_sd_version();
    for (auto& key : lora.get_tensor_names())
        std::cout << "lora " << key << ' ' << convert_tensor_name("lora." + key, version) << '\n';
}
