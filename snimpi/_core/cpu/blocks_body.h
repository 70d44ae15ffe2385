static float *LEVEL(load_block)(struct rows rows, int64_t first, int64_t count, float *buffer)
{
    return load(rows, first, (size_t)count * rows.width, buffer);
}

static void LEVEL(store_block)(struct rows rows, int64_t first, int64_t count, const float *place)
{
    store(rows, first, (size_t)count * rows.width, place);
}
