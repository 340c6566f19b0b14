/* A ring of jobs under one lock. */
#include "kernels/cpu/transfers/lane.h"

#include "kernels/cpu/limits.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct st_lane {
    st_lane_function *function;
    void *context;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t added, done;
    bool stopping, failed;
    st_error error;
    int32_t capacity, jobs[];
};

static void *work(void *argument) {
    st_lane *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        if (self->done == self->added || self->failed) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        int32_t job = self->jobs[self->done % self->capacity];
        pthread_mutex_unlock(&self->lock);
        st_status status = self->function(self->context, job, &self->error);
        pthread_mutex_lock(&self->lock);
        self->failed = status != ST_OK;
        self->done += status == ST_OK;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

st_status st_lane_create(st_lane_function *function, void *context, int32_t capacity,
                         st_lane **lane, st_error *error) {
    st_lane *self = calloc(1, sizeof *self + (size_t)capacity * sizeof self->jobs[0]);
    if (!self)
        return ST_OUT_OF_MEMORY(error);
    self->function = function;
    self->context = context;
    self->capacity = capacity;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    int cause = pthread_create(&self->thread, NULL, work, self);
    if (cause != 0) {
        free(self);
        if (*st_own_room(getpid(), 0).limit) /* there is no room for its stack */
            return ST_FAIL(error, ST_NO_MEMORY, "out of memory: cannot start a thread");
        return ST_FAIL(error, ST_FAILED, "cannot start a thread: %s", strerror(cause));
    }
    *lane = self;
    return ST_OK;
}

void st_lane_destroy(st_lane *lane) {
    if (!lane)
        return;
    pthread_mutex_lock(&lane->lock);
    lane->stopping = true;
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->lock);
    pthread_join(lane->thread, NULL);
    pthread_cond_destroy(&lane->changed);
    pthread_mutex_destroy(&lane->lock);
    free(lane);
}

int64_t st_lane_add(st_lane *lane, int32_t job) {
    pthread_mutex_lock(&lane->lock);
    lane->jobs[lane->added % lane->capacity] = job;
    int64_t ticket = ++lane->added;
    pthread_cond_broadcast(&lane->changed);
    pthread_mutex_unlock(&lane->lock);
    return ticket;
}

st_status st_lane_wait(st_lane *lane, int64_t ticket, st_error *error) {
    pthread_mutex_lock(&lane->lock);
    while (lane->done < ticket && !lane->failed)
        pthread_cond_wait(&lane->changed, &lane->lock);
    bool done = lane->done >= ticket;
    if (!done)
        *error = lane->error;
    pthread_mutex_unlock(&lane->lock);
    return done ? ST_OK : error->status;
}
