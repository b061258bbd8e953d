/* Written by tools/make_coefficients.py. */
#if GIBBS_BITS == 64
#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33
/* Largest error 1.4e-18. */
static const real EXP_REMAINDER[] = {
    0x1.1f7340dbc337ep-29, 0x1.af4e554377204p-26, 0x1.27e4db46cddd1p-22, 0x1.71de01fdbf9cap-19,
    0x1.a01a01a6e1e2ap-16, 0x1.a01a01abf85abp-13, 0x1.6c16c16c162c3p-10, 0x1.11111111100bep-7,
    0x1.5555555555556p-5, 0x1.5555555555557p-3, 0x1.0000000000000p-1,
};
/* Largest error 1.1e-16. */
static const real SHORT_EXP_REMAINDER[] = {
    0x1.af390ba7e6f47p-26, 0x1.2891d4ffbb0f9p-22, 0x1.71de0d85293b8p-19, 0x1.a019b8ca26fcfp-16,
    0x1.a01a01a7cebcdp-13, 0x1.6c16c1789d1d7p-10, 0x1.11111111109a6p-7, 0x1.5555555553d37p-5,
    0x1.5555555555556p-3, 0x1.0000000000001p-1,
};
/* Largest error 6.0e-14. */
static const real EXP_STEP_REMAINDER[] = {
    0x1.6c17bbd1f560ap-10, 0x1.11120b77051e7p-7, 0x1.55555555190f9p-5, 0x1.55555554dcc9bp-3,
    0x1.0000000000000p-1,
};
/* Largest error 8.1e-17. */
static const real EXPM1_STEP_REMAINDER[] = {
    0x1.a01b0cb76698bp-13, 0x1.6c17ede661f5cp-10, 0x1.11111110e0d94p-7, 0x1.55555554e8d7bp-5,
    0x1.5555555555556p-3, 0x1.0000000000001p-1,
};
/* Largest error 3.1e-16. */
static const real LOG_REMAINDER[] = {
    0x1.2b5f68a50d903p-3, 0x1.39fdcceb4bb45p-3, 0x1.7462b91b8df65p-3, 0x1.c71c62d5e53e0p-3,
    0x1.2492492dfd86cp-2, 0x1.9999999995273p-2, 0x1.5555555555558p-1,
};
/* Largest error 1.3e-14. */
static const real LOG_STEP_REMAINDER[] = {
    0x1.24a7a52ae2065p-9, 0x1.999999194e8bdp-7, 0x1.55555555558e7p-4,
};
/* 2^(j / 16). */
static const real EXP_STEPS[] = {
    0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
    0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0,
    0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
    0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0,
};
/* Their relative errors. */
static const real EXP_STEP_ERRORS[] = {
    0x0.0p+0, 0x1.79aa65d837b6dp-54, -0x1.01b15eaa59348p-55, 0x1.68efde3a8a894p-54,
    0x1.34d754db0abb6p-55, 0x1.59f48a72a4c6dp-55, 0x1.690cebb7aafb0p-56, 0x1.063e1e21c5409p-54,
    -0x1.3b3efbf5e2228p-54, -0x1.b32dcb94da51dp-56, 0x1.db72fc1f0eab4p-55, 0x1.1affc2b91ce27p-56,
    0x1.c1a7792cb3387p-55, 0x1.36eae30af0cb3p-56, 0x1.4a385a63d07a7p-56, -0x1.ff7128fd391f0p-55,
};
/* log(1 + j / 16), less log 2 from 1.5 on. */
static const real LOG_STEPS[] = {
    0x0.0p+0, 0x1.f0a30c01162a6p-5, 0x1.e27076e2af2e6p-4, 0x1.5ff3070a793d4p-3,
    0x1.c8ff7c79a9a22p-3, 0x1.1675cababa60ep-2, 0x1.4618bc21c5ec2p-2, 0x1.739d7f6bbd007p-2,
    -0x1.269621134db92p-2, -0x1.f991c6cb3b379p-3, -0x1.a93ed3c8ad9e3p-3, -0x1.5bf406b543db2p-3,
    -0x1.1178e8227e47cp-3, -0x1.9335e5d594989p-4, -0x1.08598b59e3a07p-4, -0x1.0415d89e74444p-5,
};
/* log j! */
static const real LOG_FACTORIALS[] = {
    0x0.0p+0, 0x0.0p+0, 0x1.62e42fefa39efp-1, 0x1.cab0bfa2a2002p+0,
    0x1.96ca77c922cf9p+1, 0x1.326643c4479c9p+2, 0x1.a51273acf01cap+2, 0x1.10ce1f32dcc30p+3,
    0x1.5358e82fcb70dp+3, 0x1.99a8921a7f7cfp+3, 0x1.e357590954d15p+3, 0x1.180973f3a8d74p+4,
    0x1.3fcba16d50143p+4, 0x1.68d5a9c3b32cep+4, 0x1.930f3df162a42p+4, 0x1.be636a63fd346p+4,
    0x1.eabff061f1a84p+4, 0x1.0c0a63f2f353ap+5, 0x1.2329df2d5ee52p+5, 0x1.3ab8153363985p+5,
    0x1.52af57aed77bep+5, 0x1.6b0a8643472a9p+5, 0x1.83c4faba84f06p+5, 0x1.9cda78b856a45p+5,
    0x1.b6472034e8d14p+5, 0x1.d007622cd65e7p+5, 0x1.ea17f717c6794p+5, 0x1.023aeb67e4fefp+6,
    0x1.0f8f18d330240p+6, 0x1.1d07353917231p+6, 0x1.2aa208b59d0e5p+6, 0x1.385e6fd9e5a40p+6,
};
#endif
#if GIBBS_BITS == 32
#define LN2_HIGH 0x1.62e0000000000p-1
#define LN2_LOW 0x1.0bfbe8e7bcd5ep-15
/* Largest error 6.5e-8. */
static const real EXP_REMAINDER[] = {
    0x1.6d117cc039048p-10, 0x1.120be1dcb42dcp-7, 0x1.555518f5d1200p-5, 0x1.5554dc8961859p-3,
    0x1.0000000000000p-1,
};
/* Largest error 6.5e-8. */
static const real SHORT_EXP_REMAINDER[] = {
    0x1.6d117cc039048p-10, 0x1.120be1dcb42dcp-7, 0x1.555518f5d1200p-5, 0x1.5554dc8961859p-3,
    0x1.0000000000000p-1,
};
/* Largest error 9.8e-6. */
static const real EXP_STEP_REMAINDER[] = {
    0x1.55565c405250cp-3, 0x1.000148a5ec722p-1,
};
/* Largest error 2.1e-8. */
static const real EXPM1_STEP_REMAINDER[] = {
    0x1.55565c405e5ebp-5, 0x1.5556dfb619224p-3, 0x1.0000000000000p-1,
};
/* Largest error 4.3e-7. */
static const real EXP2_SLOPE[] = {
    0x1.d4cf6507f694dp-10, 0x1.2d720e712422cp-7, 0x1.c7f14d8c27958p-5, 0x1.ebf1bfda820b9p-3,
    0x1.62e43cebed419p-1,
};
/* Largest error 1.9e-7. */
static const real LOG_REMAINDER[] = {
    0x1.2ee8c79e1b67cp-2, 0x1.997c210804f89p-2, 0x1.55555b845a1abp-1,
};
/* Largest error 6.1e-6. */
static const real LOG_STEP_REMAINDER[] = {
    0x1.555bbd83cfd3cp-4,
};
/* 2^(j / 16). */
static const real EXP_STEPS[] = {
    0x1.0000000000000p+0, 0x1.0b55860000000p+0, 0x1.172b840000000p+0, 0x1.2387a60000000p+0,
    0x1.306fe00000000p+0, 0x1.3dea640000000p+0, 0x1.4bfdae0000000p+0, 0x1.5ab07e0000000p+0,
    0x1.6a09e60000000p+0, 0x1.7a11480000000p+0, 0x1.8ace540000000p+0, 0x1.9c49180000000p+0,
    0x1.ae89fa0000000p+0, 0x1.c199be0000000p+0, 0x1.d5818e0000000p+0, 0x1.ea4afa0000000p+0,
};
/* Their relative errors. */
static const real EXP_STEP_ERRORS[] = {
    0x0.0p+0, 0x1.8d96d3a319149p-25, -0x1.9c0c21188b886p-27, 0x1.9649039a7aacep-25,
    0x1.125001a0dd6a1p-25, 0x1.370be476e76eep-25, -0x1.0a3550ceb09ddp-25, -0x1.00d8ab9d946c5p-27,
    0x1.26055c7ea21e0p-26, -0x1.05cb4469dc2bcp-25, 0x1.67a1ca2d673e0p-28, 0x1.a3b5e35a78a53p-28,
    -0x1.f9c304c9a8f60p-27, -0x1.6961b3bf88747p-28, -0x1.a5217ca913feap-28, 0x1.61428dbdf59d5p-28,
};
/* log(1 + j / 16), less log 2 from 1.5 on. */
static const real LOG_STEPS[] = {
    0x0.0p+0, 0x1.f0a30c01162a6p-5, 0x1.e27076e2af2e6p-4, 0x1.5ff3070a793d4p-3,
    0x1.c8ff7c79a9a22p-3, 0x1.1675cababa60ep-2, 0x1.4618bc21c5ec2p-2, 0x1.739d7f6bbd007p-2,
    -0x1.269621134db92p-2, -0x1.f991c6cb3b379p-3, -0x1.a93ed3c8ad9e3p-3, -0x1.5bf406b543db2p-3,
    -0x1.1178e8227e47cp-3, -0x1.9335e5d594989p-4, -0x1.08598b59e3a07p-4, -0x1.0415d89e74444p-5,
};
/* log j! */
static const real LOG_FACTORIALS[] = {
    0x0.0p+0, 0x0.0p+0, 0x1.62e42fefa39efp-1, 0x1.cab0bfa2a2002p+0,
    0x1.96ca77c922cf9p+1, 0x1.326643c4479c9p+2, 0x1.a51273acf01cap+2, 0x1.10ce1f32dcc30p+3,
    0x1.5358e82fcb70dp+3, 0x1.99a8921a7f7cfp+3, 0x1.e357590954d15p+3, 0x1.180973f3a8d74p+4,
    0x1.3fcba16d50143p+4, 0x1.68d5a9c3b32cep+4, 0x1.930f3df162a42p+4, 0x1.be636a63fd346p+4,
    0x1.eabff061f1a84p+4, 0x1.0c0a63f2f353ap+5, 0x1.2329df2d5ee52p+5, 0x1.3ab8153363985p+5,
    0x1.52af57aed77bep+5, 0x1.6b0a8643472a9p+5, 0x1.83c4faba84f06p+5, 0x1.9cda78b856a45p+5,
    0x1.b6472034e8d14p+5, 0x1.d007622cd65e7p+5, 0x1.ea17f717c6794p+5, 0x1.023aeb67e4fefp+6,
    0x1.0f8f18d330240p+6, 0x1.1d07353917231p+6, 0x1.2aa208b59d0e5p+6, 0x1.385e6fd9e5a40p+6,
};
#endif
