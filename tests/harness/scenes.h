/* Whole tunings of made-up models whose true times are known, on machines that disturb them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Sizes are shares of a step's time. What is left at 0 does not happen. */
typedef struct {
    const char *name;
    double first_step; /* more for each visit's first step */
    double settling;   /* likewise, and a third as much for each next one */
    double compiling;  /* more for the first three steps of a plan with compile=true */
    double bursts;     /* the chance, in each step, that the next few take half as long again */
    int burst_steps;
    double cold; /* more at the start, fading over so many steps of all ranks: */
    int cold_steps;
    double drift;     /* by which the speed swings or slides, over about as long as a race */
    double slow_rank; /* more on one rank */
    double spikes;    /* the chance that a step takes up to several times as long */
    double offsets;   /* the deviation of what a visit's steps share */
    double pair;      /* by which two values that are not the best alone beat the rest together */
} test_scene;

/* Counts over the seeds, unless they say otherwise. */
typedef struct {
    int seeds, close;         /* picks within 2% of the best */
    double spent, most_spent; /* of exhaustive search's step time: the mean and the largest */
    int time_covered;         /* the winner's interval holds its true time */
    int gain_covered;         /* and that of its gain on the plain plan */
    double others_covered;    /* the share of all timed trials whose intervals do */
    double reach;             /* of the winner's interval, on average */
    int first_steps;          /* samples that were a visit's first step */
    int lone_visits;          /* timed trials with fewer than two visits */
} test_score;

/* Each seed is another model of 512 candidates, with steps of 10 ms or 1.5 s, with or without the
 * planner's predictions, on 1, 2 or 4 ranks. */
test_score test_play(const test_scene *scene, int seeds);
