/* Written by tools/make_coefficients.py. */
#if GIBBS_BITS == 64
#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33
/* Largest error 1.4e-18. */
static const real EXP_REMAINDER[] = {
    0x1.1f7340dbc337ep-29,
    0x1.af4e554377204p-26,
    0x1.27e4db46cddd1p-22,
    0x1.71de01fdbf9cap-19,
    0x1.a01a01a6e1e2ap-16,
    0x1.a01a01abf85abp-13,
    0x1.6c16c16c162c3p-10,
    0x1.11111111100bep-7,
    0x1.5555555555556p-5,
    0x1.5555555555557p-3,
    0x1.0000000000000p-1,
};
/* Largest error 3.1e-16. */
static const real LOG_REMAINDER[] = {
    0x1.2b5f68a50d903p-3,
    0x1.39fdcceb4bb45p-3,
    0x1.7462b91b8df65p-3,
    0x1.c71c62d5e53e0p-3,
    0x1.2492492dfd86cp-2,
    0x1.9999999995273p-2,
    0x1.5555555555558p-1,
};
/* Largest error 9.0e-17. */
static const real UNIT_LOG_REMAINDER[] = {
    0x1.4b0a26c5f2aefp-3,
    0x1.687a6e7c95176p-4,
    0x1.eb905e8575054p-4,
    0x1.10ac75dc602b1p-3,
    0x1.3b18b294bebf9p-3,
    0x1.745cf0b0e03bdp-3,
    0x1.c71c727143318p-3,
    0x1.24924923d44c6p-2,
    0x1.999999999a3ddp-2,
    0x1.5555555555555p-1,
};
#endif
#if GIBBS_BITS == 32
#define LN2_HIGH 0x1.62e0000000000p-1
#define LN2_LOW 0x1.0bfbe8e7bcd5ep-15
/* Largest error 6.5e-8. */
static const real EXP_REMAINDER[] = {
    0x1.6d117cc039048p-10,
    0x1.120be1dcb42dcp-7,
    0x1.555518f5d1200p-5,
    0x1.5554dc8961859p-3,
    0x1.0000000000000p-1,
};
/* Largest error 1.9e-7. */
static const real LOG_REMAINDER[] = {
    0x1.2ee8c79e1b67cp-2,
    0x1.997c210804f89p-2,
    0x1.55555b845a1abp-1,
};
/* Largest error 2.9e-7. */
static const real UNIT_LOG_REMAINDER[] = {
    0x1.12f5974a448c8p-2,
    0x1.21249ac88928ap-2,
    0x1.99ad6b7681559p-2,
    0x1.55554c7f9b39fp-1,
};
/* Largest error 4.3e-7. */
static const real EXP2_SLOPE[] = {
    0x1.d4cf6507f694dp-10,
    0x1.2d720e712422cp-7,
    0x1.c7f14d8c27958p-5,
    0x1.ebf1bfda820b9p-3,
    0x1.62e43cebed419p-1,
};
#endif
