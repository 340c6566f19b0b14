/* `checkpoint=block`: of every repeated block, keep only what leaves it. */
#include "strategies/blocks/blocks.h"
#include "strategies/memory/checkpoint/checkpoint.h"

st_status st_checkpoint_block(st_checkpointing *work, st_error *error) {
    st_pool scratch = {0};
    st_model_blocks blocks;
    st_status status =
        st_find_blocks_from(&scratch, work->layouts->graph, work->forward_first, &blocks, error);
    for (int32_t i = 0; status == ST_OK && i < blocks.count; i++)
        st_checkpoint_segment(work, blocks.items[i].first, blocks.items[i].end);
    st_pool_release(&scratch);
    return status;
}
