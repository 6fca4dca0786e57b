"""Small wrappers over the mtmd_* functions."""

import ctypes

import llama_cpp as ll
import numpy as np
from llama_cpp import mtmd_cpp as mt

MARKER = "<__media__>"
TEXT, IMAGE, AUDIO = range(3)
libc = ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p


def changed(params, **fields):
    for name, value in fields.items():
        assert hasattr(params, name)
        setattr(params, name, value)
    return params


def pointer(array, kind):
    return array.ctypes.data_as(ctypes.POINTER(kind))


def as_buffer(data):
    return (ctypes.c_uint8 * len(data)).from_buffer_copy(data)


def text_of(chunk):
    count = ctypes.c_size_t(9)
    tokens = mt.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
    return tokens[: count.value]


def data_of(bitmap):
    return ctypes.string_at(mt.mtmd_bitmap_get_data(bitmap), mt.mtmd_bitmap_get_n_bytes(bitmap))


def listed(chunks):
    return [mt.mtmd_input_chunks_get(chunks, at) for at in range(mt.mtmd_input_chunks_size(chunks))]


def media_of(chunks):
    return [chunk for chunk in listed(chunks) if mt.mtmd_input_chunk_get_type(chunk) != TEXT]


def described(chunk):
    getters = [mt.mtmd_input_chunk_get_type, mt.mtmd_input_chunk_get_n_tokens]
    getters += [mt.mtmd_input_chunk_get_n_pos, mt.mtmd_input_chunk_get_id, text_of]
    return [get(chunk) for get in getters]


class Loaded:
    """A model, its encoder and a context."""

    def __init__(self, stack, files, **settings):
        self.stack = stack
        model = ll.llama_model_load_from_file(bytes(files[0]), ll.llama_model_default_params())
        self.model = self.own(model, ll.llama_model_free)
        params = changed(mt.mtmd_context_params_default(), print_timings=False, **settings)
        self.ctx = self.own(mt.mtmd_init_from_file(bytes(files[1]), model, params), mt.mtmd_free)
        params = changed(ll.llama_context_default_params(), n_ctx=2048, n_seq_max=2, n_threads=2)
        self.lctx = self.own(ll.llama_init_from_model(model, params), ll.llama_free)
        self.width = ll.llama_model_n_embd_inp(model)
        self.vocab = ll.llama_model_get_vocab(model)

    def own(self, handle, free):
        assert handle
        self.stack.callback(free, handle)
        return handle

    def bitmap(self, path, placeholder=False):
        made = mt.mtmd_helper_bitmap_init_from_file_wrapper(self.ctx, bytes(path), placeholder)
        self.stack.callback(mt.mtmd_helper_video_free, made.video_ctx)
        return self.own(made.bitmap, mt.mtmd_bitmap_free)

    def video(self, path, **fields):
        params = changed(mt.mtmd_helper_video_init_params_default(), **fields)
        video = mt.mtmd_helper_video_init(self.ctx, bytes(path), params)
        return self.own(video, mt.mtmd_helper_video_free)

    def lazy(self, give):
        callback = mt.mtmd_bitmap_lazy_callback(give)
        bitmap = mt.mtmd_bitmap_init_lazy(self.ctx, b"series", None, callback)
        return self.own(bitmap, lambda it, _alive=callback: mt.mtmd_bitmap_free(it))

    def tokenize(self, prompt, bitmaps, code=0, add_special=False, parse_special=True):
        chunks = self.own(mt.mtmd_input_chunks_init(), mt.mtmd_input_chunks_free)
        data = prompt.encode()
        text = mt.mtmd_input_text(data + b"beyond the end", len(data), add_special, parse_special)
        array = (ctypes.c_void_p * len(bitmaps))(*bitmaps)
        assert mt.mtmd_tokenize(self.ctx, chunks, ctypes.byref(text), array, len(bitmaps)) == code
        return chunks

    def detokenize(self, tokens):
        buffer, text = ctypes.create_string_buffer(256), b""
        for token in tokens:
            size = ll.llama_token_to_piece(self.vocab, token, buffer, 256, 0, True)
            text += buffer.raw[:size]
        return text.decode()

    def spelled(self, chunks):
        """The prompt, with a square for each media chunk."""
        return "".join(self.detokenize(text_of(chunk)) or "□" for chunk in listed(chunks))

    def rows(self, chunk, output=None):
        if output is None:
            assert mt.mtmd_encode_chunk(self.ctx, chunk) == 0
            output = mt.mtmd_get_output_embd(self.ctx)
        shape = (mt.mtmd_input_chunk_get_n_tokens(chunk), self.width)
        return np.ctypeslib.as_array(output, shape).copy()

    def logits(self, row=-1):
        size = ll.llama_vocab_n_tokens(self.vocab)
        return np.ctypeslib.as_array(ll.llama_get_logits_ith(self.lctx, row), (size,)).copy()

    def clear(self):
        ll.llama_memory_clear(ll.llama_get_memory(self.lctx), True)

    def decode(self, positions, tokens=None, rows=None):
        """Gives every row's logits."""
        count = len(tokens if rows is None else rows)
        arrays = [np.array(it, np.int32) for it in (tokens or [], positions, [1] * count)]
        wanted = np.ones(count, np.int8)
        batch = ll.llama_batch(n_tokens=count, logits=pointer(wanted, ctypes.c_int8))
        batch.pos, batch.n_seq_id = (pointer(it, ctypes.c_int32) for it in arrays[1:])
        sequence = ctypes.pointer(ctypes.c_int32(0))
        batch.seq_id = (type(sequence) * count)(*[sequence] * count)
        if rows is None:
            batch.token = pointer(arrays[0], ctypes.c_int32)
        else:
            batch.embd = pointer(rows, ctypes.c_float)
        assert ll.llama_decode(self.lctx, batch) == 0
        return [self.logits(row) for row in range(count)]

    def decode_by_hand(self, chunks):
        """As the package's batching server does."""
        logits, start = [], 0
        for chunk in listed(chunks):
            count = mt.mtmd_input_chunk_get_n_tokens(chunk)
            positions = range(start, start + count)
            if text_of(chunk):
                logits += self.decode(positions, tokens=text_of(chunk))
            else:
                if mt.mtmd_decode_use_mrope(self.ctx):
                    image = mt.mtmd_input_chunk_get_tokens_image(chunk)
                    at = [
                        mt.mtmd_image_tokens_get_decoder_pos(image, start, i) for i in range(count)
                    ]
                    positions = [getattr(one, axis) for axis in "tyxz" for one in at]
                is_mutual = mt.mtmd_decode_use_non_causal(self.ctx, chunk)
                ll.llama_set_causal_attn(self.lctx, not is_mutual)
                logits += self.decode(positions, rows=self.rows(chunk))
                ll.llama_set_causal_attn(self.lctx, True)
            start += mt.mtmd_input_chunk_get_n_pos(chunk)
        return np.array(logits)

    def evaluate(self, chunks, n_batch=7, sequence=0, start=0):
        """The code and the new position."""
        end = ll.llama_pos(-5)
        rest = (start, sequence, n_batch, True, ctypes.byref(end))
        return mt.mtmd_helper_eval_chunks(self.ctx, self.lctx, chunks, *rest), end.value

    def reply(self, start, count):
        tokens = []
        for position in range(start, start + count):
            tokens.append(int(self.logits().argmax()))
            self.decode([position], tokens=tokens[-1:])
        return tokens
