// usage: llama write MODEL                       makes a tiny model with random weights
//        llama cpu|gpu MODEL FLASH BATCH...      decodes batches of those sizes, and writes all logits to stdout as floats
#include <gguf.h>
#include <llama.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The k-quants need rows of 256. The vocabulary is the special tokens and then the bytes.
enum { LAYERS = 2, WIDTH = 256, HEADS = 4, KV_HEADS = 2, HIDDEN = 512, CONTEXT = 256, SPECIAL = 3, VOCABULARY = 288 };

#define CHECK(ok) ((ok) ? (void)0 : (fprintf(stderr, "failed: %s\n", #ok), exit(1)))

// A tensor of one row is a norm's gain. Matrices keep the size of their input.
static void add_tensor(struct gguf_context *file, struct ggml_context *memory, int layer, const char *name, int columns, int rows)
{
	struct ggml_tensor *t = ggml_new_tensor_2d(memory, GGML_TYPE_F32, columns, rows);
	if (layer < 0)
		ggml_format_name(t, "%s.weight", name);
	else
		ggml_format_name(t, "blk.%d.%s.weight", layer, name);
	for (int i = 0; i < columns * rows; i++)
		((float *)t->data)[i] = rows == 1 ? 0.5 + drand48() : (2 * drand48() - 1) * sqrt(3.0 / columns);
	gguf_add_tensor(file, t);
}

static void add_vocabulary(struct gguf_context *file)
{
	static char text[VOCABULARY][16] = {"<unk>", "<s>", "</s>"};
	const char *tokens[VOCABULARY];
	int32_t types[VOCABULARY] = {LLAMA_TOKEN_TYPE_UNKNOWN, LLAMA_TOKEN_TYPE_CONTROL, LLAMA_TOKEN_TYPE_CONTROL};
	for (int i = 0; i < VOCABULARY; i++) {
		if (i >= SPECIAL) {
			bool byte = i < SPECIAL + 256;
			sprintf(text[i], byte ? "<0x%02X>" : "word%d", i - SPECIAL);
			types[i] = byte ? LLAMA_TOKEN_TYPE_BYTE : LLAMA_TOKEN_TYPE_NORMAL;
		}
		tokens[i] = text[i];
	}
	gguf_set_val_str(file, "tokenizer.ggml.model", "llama");
	gguf_set_arr_str(file, "tokenizer.ggml.tokens", tokens, VOCABULARY);
	gguf_set_arr_data(file, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, types, VOCABULARY);
}

static void write_model(const char *path)
{
	struct ggml_context *memory = ggml_init((struct ggml_init_params){.mem_size = 16 << 20});
	struct gguf_context *file = gguf_init_empty();
	gguf_set_val_str(file, "general.architecture", "llama");
	gguf_set_val_u32(file, "llama.block_count", LAYERS);
	gguf_set_val_u32(file, "llama.context_length", CONTEXT);
	gguf_set_val_u32(file, "llama.embedding_length", WIDTH);
	gguf_set_val_u32(file, "llama.feed_forward_length", HIDDEN);
	gguf_set_val_u32(file, "llama.attention.head_count", HEADS);
	gguf_set_val_u32(file, "llama.attention.head_count_kv", KV_HEADS);
	gguf_set_val_f32(file, "llama.attention.layer_norm_rms_epsilon", 1e-5f);
	add_vocabulary(file);
	srand48(1);
	add_tensor(file, memory, -1, "token_embd", WIDTH, VOCABULARY);
	add_tensor(file, memory, -1, "output_norm", WIDTH, 1);
	add_tensor(file, memory, -1, "output", WIDTH, VOCABULARY);
	for (int layer = 0; layer < LAYERS; layer++) {
		add_tensor(file, memory, layer, "attn_norm", WIDTH, 1);
		add_tensor(file, memory, layer, "attn_q", WIDTH, WIDTH);
		add_tensor(file, memory, layer, "attn_k", WIDTH, WIDTH / HEADS * KV_HEADS);
		add_tensor(file, memory, layer, "attn_v", WIDTH, WIDTH / HEADS * KV_HEADS);
		add_tensor(file, memory, layer, "attn_output", WIDTH, WIDTH);
		add_tensor(file, memory, layer, "ffn_norm", WIDTH, 1);
		add_tensor(file, memory, layer, "ffn_gate", WIDTH, HIDDEN);
		add_tensor(file, memory, layer, "ffn_up", WIDTH, HIDDEN);
		add_tensor(file, memory, layer, "ffn_down", HIDDEN, WIDTH);
	}
	CHECK(gguf_write_to_file(file, path, false));
}

static void decode(bool gpu, const char *path, bool flash, char **sizes)
{
	ggml_backend_dev_t no_devices = NULL;
	struct llama_model_params placement = llama_model_default_params();
	placement.devices = gpu ? NULL : &no_devices;
	placement.n_gpu_layers = gpu ? LAYERS + 1 : 0;
	struct llama_context_params settings = llama_context_default_params();
	settings.n_ctx = CONTEXT;
	settings.n_threads = settings.n_threads_batch = 1;
	settings.flash_attn_type = flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;

	llama_backend_init();
	struct llama_model *model = llama_model_load_from_file(path, placement);
	CHECK(model);
	struct llama_context *context = llama_init_from_model(model, settings);
	CHECK(context);
	struct llama_batch batch = llama_batch_init(CONTEXT, 0, 1);
	for (int position = 0; *sizes; sizes++) {
		batch.n_tokens = atoi(*sizes);
		CHECK(batch.n_tokens > 0 && batch.n_tokens <= CONTEXT - position);
		for (int i = 0; i < batch.n_tokens; i++, position++) {
			batch.token[i] = (37 * position + 5) % VOCABULARY;
			batch.pos[i] = position;
			batch.n_seq_id[i] = 1;
			batch.seq_id[i][0] = 0;
			batch.logits[i] = true;
		}
		CHECK(llama_decode(context, batch) == 0);
		CHECK(fwrite(llama_get_logits(context), sizeof(float) * VOCABULARY, batch.n_tokens, stdout) == (size_t)batch.n_tokens);
	}
	llama_batch_free(batch);
	llama_free(context);
	llama_model_free(model);
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "write") == 0) {
		write_model(argv[2]);
		return 0;
	}
	CHECK(argc > 4);
	decode(strcmp(argv[1], "gpu") == 0, argv[2], atoi(argv[3]), argv + 4);
	return 0;
}
