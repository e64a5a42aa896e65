// peer quantise FROM TO q8_0|q4_0
// peer run MODEL THREADS FLASH STEPS ID...
//
// For each line that it reads, `run` starts afresh. It prints the seconds of the prompt and of the
// greedy steps after it, and the first token.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include "llama.h"

static int quantise(char **words) {
    auto options = llama_model_quantize_default_params();
    options.ftype = std::string(words[2]) == "q8_0" ? LLAMA_FTYPE_MOSTLY_Q8_0 : LLAMA_FTYPE_MOSTLY_Q4_0;
    options.pure = true;
    return llama_model_quantize(words[0], words[1], &options);
}

static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

static int run(char **words, char **end) {
    std::vector<llama_token> prompt;
    for (char **word = words + 4; word < end; word++) prompt.push_back(std::stoi(*word));
    const int steps = std::stoi(words[3]);
    auto options = llama_context_default_params();
    options.n_ctx = prompt.size() + steps;
    options.n_threads = options.n_threads_batch = std::stoi(words[1]);
    options.flash_attn_type = std::stoi(words[2]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_model *model = llama_model_load_from_file(words[0], llama_model_default_params());
    llama_context *context = model ? llama_init_from_model(model, options) : nullptr;
    if (!context) return 1;
    llama_batch_ext *batch = llama_batch_ext_init(context);
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    llama_pos position = 0;
    auto next = [&](const std::vector<llama_token> &tokens) {
        llama_batch_ext_clear(batch);
        for (llama_token token : tokens) {
            llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, token), &position);
            position++;
        }
        llama_batch_ext_set_output_logits(batch, tokens.size() - 1, true);
        if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch)) std::exit(1);
        const float *logits = llama_get_logits_ith(context, -1);
        return llama_token(std::max_element(logits, logits + vocabulary) - logits);
    };
    for (std::string line; std::getline(std::cin, line); position = 0) {
        llama_memory_clear(llama_get_memory(context), false);
        const double start = now();
        llama_token first = next(prompt), token = first;
        const double read = now();
        for (int step = 0; step < steps; step++) token = next({token});
        std::cout << "[" << read - start << ", " << now() - read << ", " << first << "]" << std::endl;
    }
    return 0;
}

int main(int count, char **words) {
    llama_log_set([](ggml_log_level level, const char *text, void *) { if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text; }, nullptr);
    llama_backend_init();
    return std::string(words[1]) == "quantise" ? quantise(words + 2) : run(words + 2, words + count);
}
